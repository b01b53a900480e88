// Finds the operator's programs, and runs them as the node's user.
import { join, resolve } from "node:path";
import { QuorateError, systemReason } from "../../core/errors.ts";
import { isAtLeast } from "../../core/etcd-version.ts";
import { quote } from "../../core/text.ts";
import { foldersOnPath, installedFolders } from "../../etcd/installed.ts";
import { findOwner } from "../../sys/accounts.ts";
import { keepDescriptorsFromChildren } from "../../sys/descriptors.ts";
import { statIfExists } from "../../sys/files.ts";
import { sendSignal } from "../../sys/processes.ts";
import { after } from "../../sys/time.ts";
import type { NodeStore } from "../state/store.ts";

const USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const OLDEST_ETCD = "3.4";
const ANSWER_MS = 20_000;

/** Says as whom a program runs. */
export type Runner = Pick<NodeStore, "owner">;

export function runnerNamed(user: string, env: Record<string, string>): Runner {
  return { owner: () => findOwner(user, env) };
}

/** For a new node. The newest release of `etcd install` comes before `PATH`, where a package may have left an old one. */
export async function defaultProgram(name: string, env: Record<string, string>): Promise<string> {
  const [newest] = name === "etcd" ? await installedFolders() : [];
  return await findProgram(newest ? join(newest, name) : name, `--${name}`, env);
}

/** Gives the absolute path. A bare name is looked for on `PATH`, and then among the installed releases. */
export async function findProgram(written: string, flag: string, env: Record<string, string>): Promise<string> {
  const folders = [...foldersOnPath(env.PATH ?? USUAL_PATH), ...await installedFolders()];
  for (const path of written.includes("/") ? [resolve(written)] : folders.map((folder) => join(folder, written))) {
    const info = await statIfExists(path).catch(() => undefined);
    if (info?.isFile && info.mode! & 0o111) return path;
  }
  const install = flag === "--etcd" ? 'get it with "quorate etcd install VERSION"' : "install it";
  const where = written.includes("/") ? "is not a program" : "is not on PATH";
  throw new QuorateError("usage", `${quote(written)} ${where}; ${install}, or give its path as ${flag}`);
}

/** It gets none of our variables: an `ETCD_*` one would steer it, and `NOTIFY_SOCKET` would let it speak for us. */
export async function commandOptions(store: Runner, env: Record<string, string> = {}): Promise<Deno.CommandOptions> {
  const owner = await store.owner().catch(() => undefined);
  keepDescriptorsFromChildren();
  return {
    cwd: "/",
    clearEnv: true,
    env: { PATH: USUAL_PATH, ...env },
    ...owner && { uid: owner.uid!, gid: owner.gid! },
    // A terminal's Ctrl-C must reach only the node, which stops its child in good order.
    detached: true,
    stdin: "null",
  };
}

/** What a program prints when it is asked a short question. */
export async function askProgram(
  store: Runner,
  [program, ...args]: string[],
  env?: Record<string, string>,
): Promise<{ stdout: string; stderr: string }> {
  const options = await commandOptions(store, env);
  const child = new Deno.Command(program, { ...options, args, stdout: "piped", stderr: "piped" }).spawn();
  const cancel = after(ANSWER_MS, () => sendSignal(-child.pid, "SIGKILL"));
  const output = await child.output().finally(cancel);
  const [stdout, stderr] = [output.stdout, output.stderr].map((bytes) => new TextDecoder().decode(bytes));
  return { stdout, stderr };
}

export async function etcdVersionOf(program: string, store: Runner): Promise<string> {
  const unfit = (why: string): QuorateError => new QuorateError("usage", `${quote(program)} ${why}; check --etcd`);
  const { stdout } = await askProgram(store, [program, "--version"])
    .catch((error) => Promise.reject(unfit(`cannot be run: ${systemReason(error)}`)));
  const version = /^etcd Version: (\d+\.\d+\.[\w.+-]+)/m.exec(stdout)?.[1];
  if (version === undefined) throw unfit("does not answer --version as etcd does");
  if (!isAtLeast(version, OLDEST_ETCD)) throw unfit(`is etcd ${version}, and a node needs ${OLDEST_ETCD} or later`);
  return version;
}

/** Changes when the file at that path is replaced, or written over. */
export async function identityOf(path: string): Promise<string> {
  const info = await Deno.stat(path).catch(() => undefined);
  return info ? `${info.ino} ${info.size} ${info.mtime?.getTime()}` : "";
}

/** The first of these flags that this etcd does not take. With `--version`, it only reads them. */
export async function findRefusedFlag(
  program: string,
  args: string[],
  runner: Runner,
): Promise<{ name: string; unknown: boolean; why: string } | undefined> {
  const { stdout, stderr } = await askProgram(runner, [program, ...args, "--version"]);
  if (/^etcd Version: /m.test(stdout)) return undefined;
  const said = /^(flag provided but not defined: |invalid (?:boolean )?value ".*" for (?:flag )?)-([\w-]+).*/m.exec(
    stderr,
  );
  if (said) return { name: said[2], unknown: said[1].startsWith("flag"), why: said[0] };
  return { name: "", unknown: false, why: stderr.trim().split("\n")[0] };
}
