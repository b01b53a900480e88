import { join } from "node:path";
import type { Cluster } from "../cluster/cluster.ts";
import { QuorateError } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import { formatSize } from "../core/units.ts";
import type { Token } from "../discovery/sources/token.ts";
import type { Logger } from "../sys/log.ts";
import { readFolder, requireAuthorities, writeFile } from "./folder.ts";
import { bootstrapKey, compareFiles, encodePayload, type FileState, RANDOM_BYTES, seal } from "./format.ts";
import { createIfNone, listStored, openStored } from "./store.ts";

// Under etcd's default limit of 1.5 MiB for a request.
const MAX_VALUE_BYTES = 1_500_000;

export interface BootstrapJob {
  dir: string;
  token: Token;
  /** Called once the folder has passed its checks. */
  cluster: () => Promise<Cluster>;
  log: Logger;
  signal: AbortSignal;
}

export interface BootstrapResult {
  clusterId: string;
  key: string;
  /** How the folder compared with the stored data before the command. */
  files: FileState[];
}
export type BootstrapChange = BootstrapResult & { changed: boolean; dryRun: boolean };

export async function saveBootstrap(job: BootstrapJob, dryRun: boolean): Promise<BootstrapChange> {
  const local = await readFolder(job.dir);
  requireAuthorities(local, job.dir);
  const key = bootstrapKey(job.token.password);
  const value = seal(job.token.password, encodePayload(local), crypto.getRandomValues(new Uint8Array(RANDOM_BYTES)));
  if (value.length > MAX_VALUE_BYTES) {
    throw new QuorateError("usage", `once encrypted, the files are over the limit of ${formatSize(MAX_VALUE_BYTES)}`);
  }
  const cluster = await openToChange(job);
  const { clusterId } = cluster.view;
  let kvs = await listStored(cluster);
  if (kvs.length === 0) {
    if (!dryRun) kvs = await createIfNone(cluster, key, value);
    // The value has a random salt, so finding it proves that this write won.
    if (dryRun || kvs.some((kv) => kv.value.toString() === value)) {
      return { clusterId, key, changed: true, dryRun, files: report(compareFiles(local, {})) };
    }
  }
  const stored = openStored(kvs, job.token, job.log);
  const files = report(compareFiles(local, stored.payload));
  requireSame(files, job.dir, 'stored data is never replaced; "quorate bootstrap restore" takes the cluster\'s files');
  return { clusterId, key: stored.key, changed: false, dryRun, files };
}

export async function restoreBootstrap(
  job: BootstrapJob,
  { dryRun, force }: { dryRun: boolean; force: boolean },
): Promise<BootstrapChange> {
  const local = await readFolder(job.dir);
  const cluster = await openToChange(job);
  const { key, payload } = openStored(await listStored(cluster), job.token, job.log);
  const compared = compareFiles(local, payload);
  const files = report(compared);
  const newer = files.filter(({ state }) => state === "newer").map(({ path }) => path).join(", ");
  if (newer && !force) {
    throw new QuorateError(
      "refused",
      `${quote(job.dir)} has files that are newer than the stored ones (${newer}), so nothing was written; ` +
        "keep a copy of them, then give --force",
      { details: { files } },
    );
  }
  if (newer) job.log.warn(`--force gives up the newer content of ${newer}`);
  const stale = compared.filter(needsWriting);
  for (const { field, path } of dryRun ? [] : stale) await writeFile(join(job.dir, path), payload[field]!);
  return { clusterId: cluster.view.clusterId, key, changed: stale.length > 0, dryRun, files };
}

async function openToChange(job: BootstrapJob): Promise<Cluster> {
  const cluster = await job.cluster();
  job.log.info(cluster.describe());
  return cluster;
}

export function needsWriting({ state }: FileState): boolean {
  return state !== "same" && state !== "not-stored";
}

export async function checkBootstrap(job: BootstrapJob): Promise<BootstrapResult> {
  const local = await readFolder(job.dir);
  const cluster = await job.cluster();
  const { key, payload } = openStored(await listStored(cluster), job.token, job.log);
  const files = report(compareFiles(local, payload));
  requireSame(files, job.dir, 'see "quorate bootstrap restore --dry-run"');
  return { clusterId: cluster.view.clusterId, key, files };
}

function report(files: FileState[]): FileState[] {
  return files.map(({ path, state }) => ({ path, state }));
}

function requireSame(files: FileState[], dir: string, remedy: string): void {
  const differing = files.filter(({ state }) => state !== "same").map(({ path, state }) => `${path} (${state})`);
  if (differing.length === 0) return;
  const message = `${quote(dir)} differs from the stored bootstrap data in ${differing.join(", ")}; ${remedy}`;
  throw new QuorateError("refused", message, { details: { files } });
}
