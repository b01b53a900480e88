import { join } from "node:path";
import { QuorateError, systemReason } from "../core/errors.ts";
import { isAtLeast, seriesOf } from "../core/etcd-version.ts";
import { quote } from "../core/text.ts";
import type { Logger } from "../sys/log.ts";
import { scope } from "../sys/time.ts";
import { foldersOnPath, installedFolders, programBeside } from "./installed.ts";

const HELP_PATIENCE_MS = 20_000;

export const INSTALL_RESTORE_TOOL = "install etcdutl of the same version as etcd (etcdctl for etcd 3.4): " +
  "\"quorate etcd install\" brings it, and so does Debian's and Ubuntu's etcd-client package";

/** etcd's own program for turning a snapshot into a data folder. */
export interface RestoreTool {
  path: string;
  /** Such as "3.5.30"; absent if it would not say. */
  version?: string;
  /** It has `--bump-revision` and `--mark-compacted`. */
  canBumpRevision: boolean;
}

export interface RestoreToolOptions {
  /** The operator's environment, for `PATH`. */
  env: Record<string, string>;
  /** The etcd in use. Default: the one on `PATH`. */
  etcd?: string;
  signal: AbortSignal;
}

/**
 * Each `etcdutl` that can restore, then each such `etcdctl`, which cannot from etcd 3.6. They are looked for beside the
 * etcd in use, on `PATH`, and among the installed releases.
 */
export async function findRestoreTools(options: RestoreToolOptions): Promise<RestoreTool[]> {
  const onPath = foldersOnPath(options.env.PATH);
  const folders = [...onPath, ...await installedFolders()];
  const inUse = options.etcd === undefined ? onPath.map((folder) => join(folder, "etcd")) : [options.etcd];
  const placesOf = async (name: string): Promise<(string | undefined)[]> => {
    const [beside, listed] = [
      await Promise.all(inUse.map((etcd) => programBeside(etcd, name))),
      folders.map((folder) => join(folder, name)),
    ];
    return options.etcd === undefined ? [...listed, ...beside] : [...beside, ...listed];
  };
  const paths = [...new Set([...await placesOf("etcdutl"), ...await placesOf("etcdctl")])].filter((path) =>
    path !== undefined
  );
  const tools = await Promise.all(
    paths.map((path) => describe(path, options).catch(() => options.signal.throwIfAborted())),
  );
  return tools.flatMap((tool) => tool ?? []);
}

/** The tool at `path`, or without one those on `PATH`. The error says what to install. */
export async function requireRestoreTools(
  path: string | undefined,
  options: RestoreToolOptions,
): Promise<RestoreTool[]> {
  if (path === undefined) {
    const tools = await findRestoreTools(options);
    if (tools.length > 0) return tools;
    throw new QuorateError("failed", `no restore tool is on PATH; ${INSTALL_RESTORE_TOOL}; or give --etcdutl`);
  }
  const tool = await describe(path, options).catch((cause) => {
    options.signal.throwIfAborted();
    const reason = cause instanceof Deno.errors.NotFound ? "it was not found" : systemReason(cause);
    throw new QuorateError("usage", `cannot run --etcdutl ${quote(path)}: ${reason}; ${INSTALL_RESTORE_TOOL}`);
  });
  if (tool) return [tool];
  throw new QuorateError("usage", `--etcdutl ${quote(path)} has no "snapshot restore"; ${INSTALL_RESTORE_TOOL}`);
}

/** etcdctl 3.4 leaves the old members in the database, where etcd 3.6 and later read them, and still exits 0. */
export function canRestore({ version }: RestoreTool, etcdVersion: string | undefined): boolean {
  return !isAtLeast(etcdVersion ?? "0", "3.6") || isAtLeast(version ?? "0", "3.5");
}

export function describeUnfit({ path, version = "of unknown version" }: RestoreTool, etcdVersion: string): string {
  return `${path} (${version}) would make a broken cluster of a snapshot from etcd ${seriesOf(etcdVersion)}`;
}

/** The best of `tools` for a snapshot from etcd `version`. */
export function chooseRestoreTool(tools: RestoreTool[], version: string | undefined, log: Logger): RestoreTool {
  const fit = tools.filter((each) => canRestore(each, version));
  const tool = fit.find((each) => version && each.version && seriesOf(each.version) === seriesOf(version)) ?? fit[0];
  if (!tool) throw new QuorateError("refused", `${describeUnfit(tools[0], version!)}; ${INSTALL_RESTORE_TOOL}`);
  if (version && tool.version && seriesOf(version) !== seriesOf(tool.version)) {
    log.warn(
      `the snapshot is from etcd ${version}, but ${tool.path} is ${tool.version}; it should match the etcd that will run`,
    );
  }
  return tool;
}

/** Runs the tool without the operator's `ETCDCTL_*` variables, which it would refuse next to the same flags. */
export async function runRestoreTool(
  path: string,
  args: string[],
  { env, signal }: RestoreToolOptions,
): Promise<{ success: boolean; output: string }> {
  signal.throwIfAborted();
  const { success, stdout, stderr } = await new Deno.Command(path, {
    args,
    clearEnv: true,
    env: { PATH: env.PATH ?? "", ETCDCTL_API: "3" },
    stdin: "null",
    signal,
  }).output();
  signal.throwIfAborted();
  return { success, output: new TextDecoder().decode(stdout) + new TextDecoder().decode(stderr) };
}

async function describe(path: string, { env, signal }: RestoreToolOptions): Promise<RestoreTool | undefined> {
  using wait = scope(signal, HELP_PATIENCE_MS, () => new Error("it did not answer"));
  const ask = async (...args: string[]): Promise<string> =>
    (await runRestoreTool(path, args, { env, signal: wait.signal })).output;
  const help = await ask("snapshot", "restore", "--help");
  if (!help.includes("--initial-cluster")) return undefined;
  const version = /version: (\d\S*)/i.exec(await ask("version"))?.[1];
  return { path, version, canBumpRevision: help.includes("--bump-revision") && help.includes("--mark-compacted") };
}
