import { runDeno } from "./bundle.ts";
import { RUNTIME_FLAGS } from "./runtime-flags.ts";

export const TARGETS = { amd64: "x86_64-unknown-linux-gnu", arm64: "aarch64-unknown-linux-gnu" } as const;

/** The real `deno compile`. It downloads the `denort` runtime for the target, once. */
export async function compileNative(bundlePath: string, target: string, output: string): Promise<void> {
  if (Deno.env.has("DENORT_BIN")) throw new Error("DENORT_BIN is set; unset it, so that the official runtime is used");
  const isolated = ["--no-config", "--no-lock", "--no-check", "--no-prompt"];
  // deno compile will not replace a file that it did not make, such as the offline build.
  const temporary = `${output}.new`;
  await runDeno(["compile", ...isolated, ...RUNTIME_FLAGS, "--target", target, "--output", temporary, bundlePath], {
    DENO_NO_PACKAGE_JSON: "1",
  });
  await Deno.rename(temporary, output);
}
