// Finds or fetches the other programs that the tests use.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { condaPrefix } from "./conda.ts";
import { unpackDebian } from "./debian.ts";
import { buildPeer } from "./go.ts";
import { onPath, reasonOf, stored } from "./store.ts";

type Source =
  | { conda: string[]; pip?: string[] }
  | { peer: string; main: string }
  | { debian: string; withoutDependencies?: true };

const KONNECTIVITY = "sigs.k8s.io/apiserver-network-proxy/cmd";
const PATRONI = { conda: ["postgresql=17", "python=3.12", "pip", "psycopg2"], pip: ["patroni[etcd3]==4.1.5"] };

const SOURCES = {
  client: { peer: "client", main: "." },
  robustness: { peer: "robustness", main: "." },
  // Debian's 3.5 is older than any that may be upgraded to 3.6.
  "upgradable-etcd": { peer: "etcd-3.5", main: "go.etcd.io/etcd/server/v3" },
  kine: { peer: "kine", main: "github.com/k3s-io/kine" },
  "konnectivity-server": { peer: "konnectivity", main: `${KONNECTIVITY}/server` },
  "konnectivity-agent": { peer: "konnectivity", main: `${KONNECTIVITY}/agent` },
  patroni: PATRONI,
  postgres: PATRONI,
  "kube-apiserver": { conda: ["kubernetes-server=1.34"] },
  "kube-controller-manager": { conda: ["kubernetes-server=1.34"] },
  kubeadm: { conda: ["kubernetes-server=1.34"] },
  kubectl: { conda: ["kubernetes-client=1.34"] },
  weed: { conda: ["seaweedfs"] },
  actionlint: { conda: ["actionlint"] },
  prometheus: { debian: "prometheus", withoutDependencies: true },
  promtool: { debian: "prometheus", withoutDependencies: true },
  haproxy: { debian: "haproxy" },
  tinyproxy: { debian: "tinyproxy-bin" },
  nft: { debian: "nftables" },
  ip: { debian: "iproute2" },
  openssl: { debian: "openssl" },
  strace: { debian: "strace" },
  age: { debian: "age" },
  faketime: { debian: "faketime" },
  tmux: { debian: "tmux" },
  unzip: { debian: "unzip" },
  zsh: { debian: "zsh" },
  fish: { debian: "fish" },
} satisfies Record<string, Source>;

export type ToolName = keyof typeof SOURCES;
export const toolNames = Object.keys(SOURCES) as ToolName[];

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

async function fetchTool(name: ToolName, source: Source): Promise<string> {
  if ("debian" in source) {
    return onPath(name) ?? fromDebian(name, source.debian, source.withoutDependencies && "bookworm");
  }
  if ("conda" in source) {
    return join(await condaPrefix(source.conda[0].split("=")[0], source.conda, source.pip), "bin", name);
  }
  const siblings = Object.entries<Source>(SOURCES).flatMap(([program, other]) =>
    "peer" in other && other.peer === source.peer ? [[program, other.main]] : []
  );
  return join(await buildPeer(source.peer, Object.fromEntries(siblings)), name);
}

const paths = new Map<ToolName, Promise<string>>();

/** The absolute path of a program. Only for Debian's everyday tools does one on PATH stand in for our own copy. */
export function tool(name: ToolName): Promise<string> {
  const path = paths.get(name) ?? fetchTool(name, SOURCES[name]).catch((error) => {
    throw new Error(`Cannot get ${name} (${reasonOf(error)}).`);
  });
  paths.set(name, path);
  return path;
}
