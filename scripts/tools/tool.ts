// Finds or fetches the other programs that the tests use.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { unpackDebian } from "./debian.ts";
import { onPath, outputOf, reasonOf, stored, toolsFolder } from "./store.ts";

type Source = { conda: string } | { debian: string; withoutDependencies?: true };

const SOURCES = {
  "kube-apiserver": { conda: "kubernetes-server=1.34" },
  kubeadm: { conda: "kubernetes-server=1.34" },
  kubectl: { conda: "kubernetes-client=1.34" },
  weed: { conda: "seaweedfs" },
  actionlint: { conda: "actionlint" },
  promtool: { debian: "prometheus", withoutDependencies: true },
  haproxy: { debian: "haproxy" },
  tinyproxy: { debian: "tinyproxy-bin" },
  nft: { debian: "nftables" },
  ip: { debian: "iproute2" },
  openssl: { debian: "openssl" },
  strace: { debian: "strace" },
  zsh: { debian: "zsh" },
  fish: { debian: "fish" },
} satisfies Record<string, Source>;

export type ToolName = keyof typeof SOURCES;
export const toolNames = Object.keys(SOURCES) as ToolName[];

async function fromConda(name: string, spec: string): Promise<string> {
  const folder = await stored(spec.split("=")[0], async (prefix) => {
    const micromamba = onPath("micromamba");
    if (!micromamba) throw new Error("micromamba is not on PATH");
    const place = ["--root-prefix", join(toolsFolder, "conda"), "--prefix", prefix];
    await outputOf(micromamba, [
      "create",
      "--yes",
      "--quiet",
      ...place,
      "--override-channels",
      "-c",
      "conda-forge",
      spec,
    ]);
  });
  return join(folder, "bin", name);
}

/** Writes a launcher, since an unpacked program looks for its libraries where apt would have put them. */
async function writeLauncher(name: string, folder: string): Promise<void> {
  const program = ["usr/bin", "usr/sbin", "bin", "sbin"].map((bin) => join(folder, bin, name)).find(existsSync);
  if (!program) throw new Error(`the package has no ${name}`);
  const libraries = `lib/${Deno.build.arch}-linux-gnu`;
  const lines = ["#!/bin/sh", `export LD_LIBRARY_PATH='${folder}/usr/${libraries}:${folder}/${libraries}'`];
  // fish uses the functions beside its binary only if it finds an etc folder there too.
  if (name === "fish") await Deno.symlink("../etc", join(folder, "usr/etc"));
  if (name === "zsh") {
    // zsh takes its module path from a start-up file only, never from the environment.
    const paths = `module_path=('${folder}'/usr/${libraries}/zsh/*(/))\n` +
      `fpath=('${folder}'/usr/share/zsh/functions/**/*(/))\n`;
    await Deno.writeTextFile(join(folder, ".zshenv"), paths);
    lines.push(`export ZDOTDIR='${folder}'`);
  }
  await Deno.writeTextFile(join(folder, "launch"), [...lines, `exec '${program}' "$@"\n`].join("\n"), { mode: 0o755 });
}

async function fromDebian(name: string, pack: string, suite?: string): Promise<string> {
  const folder = await stored(name, async (folder) => {
    await unpackDebian({ packages: [pack], suite }, folder);
    await writeLauncher(name, folder);
  });
  return join(folder, "launch");
}

/** The absolute path of a program: the one on PATH, else a copy fetched into the tools folder. */
export async function tool(name: ToolName): Promise<string> {
  const installed = onPath(name);
  if (installed) return installed;
  const source: Source = SOURCES[name];
  try {
    if ("conda" in source) return await fromConda(name, source.conda);
    return await fromDebian(name, source.debian, source.withoutDependencies && "bookworm");
  } catch (error) {
    const origin = "conda" in source ? `conda-forge's ${source.conda}` : `Debian's ${source.debian}`;
    throw new Error(`Cannot fetch ${name} (${reasonOf(error)}). Put it on PATH, for example from ${origin}.`);
  }
}
