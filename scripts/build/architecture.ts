/** By Debian's names, which the files and packages carry. */
export const ARCHITECTURES = {
  amd64: { target: "x86_64-unknown-linux-gnu", machine: "x86_64" },
  arm64: { target: "aarch64-unknown-linux-gnu", machine: "aarch64" },
} as const;

export type Architecture = keyof typeof ARCHITECTURES;
export const architectures = Object.keys(ARCHITECTURES) as Architecture[];
export const ownArchitecture: Architecture = Deno.build.arch === "aarch64" ? "arm64" : "amd64";
