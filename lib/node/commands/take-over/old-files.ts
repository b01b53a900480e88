// The files from which the old unit starts etcd. The way back is only as good as they are.
import { createHash } from "node:crypto";
import { QuorateError } from "../../../core/errors.ts";
import { quote } from "../../../core/text.ts";
import type { Environment } from "../../../discovery/choose.ts";
import { statIfExists } from "../../../sys/files.ts";
import { processInfo } from "../../../sys/processes.ts";
import { unitProperty } from "../../service/systemctl.ts";
import type { RunningEtcd } from "./running-etcd.ts";

/** The kernel counts a process's start in hundredths of a second, and a file's time in ticks. */
const SLACK_MS = 100;

export interface OldFile {
  path: string;
  /** Empty for one that was not there. */
  sha256: string;
}

/** The unit's own file, and its drop-ins. */
export function unitFilesOf(unit: string, env: Environment): Promise<string[]> {
  return pathsInProperties(unit, "FragmentPath,DropInPaths", env);
}

async function pathsInProperties(unit: string, names: string, env: Environment): Promise<string[]> {
  const lists = await Promise.all(names.split(",").map((name) => unitProperty(unit, name, env)));
  // The ends of the lines come escaped.
  return lists.join(" ").match(/(?<=^| |\\n|\\x0a)\/[^\s\\]+/g) ?? [];
}

async function digestOfFile(path: string): Promise<string> {
  return await Deno.readFile(path).then((bytes) => createHash("sha256").update(bytes).digest("hex"), () => "");
}

async function startedAtMs(pid: number): Promise<number> {
  const bootedAtMs = Date.now() - 1000 * parseFloat(await Deno.readTextFile("/proc/uptime"));
  return bootedAtMs + 10 * Number(processInfo(pid)?.startedAt);
}

/** Refuses files that etcd has not run on yet, since they could fail in both directions. */
export async function readOldFiles({ pid, unit, configFile }: RunningEtcd, env: Environment): Promise<OldFile[]> {
  const paths = [...await unitFilesOf(unit, env), ...await pathsInProperties(unit, "EnvironmentFiles", env)];
  // systemd's generators write theirs anew at each reload.
  const lasting = paths.filter((path) => !path.startsWith("/run/"));
  const sinceMs = await startedAtMs(pid) + SLACK_MS;
  return await Promise.all([...lasting, ...configFile ? [configFile] : []].map(async (path) => {
    if (((await statIfExists(path))?.mtime?.getTime() ?? 0) <= sinceMs) {
      return { path, sha256: await digestOfFile(path) };
    }
    const remedy = `first see that it runs on that, with: quorate maintenance run --self -- systemctl restart ${unit}`;
    throw new QuorateError("refused", `${quote(path)} has changed since etcd started; ${remedy}`);
  }));
}

export async function findChangedFile(files: OldFile[]): Promise<string | undefined> {
  for (const { path, sha256 } of files) if (await digestOfFile(path) !== sha256) return path;
}
