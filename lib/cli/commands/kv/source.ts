// Which keys a command reads: the cluster's, now or at a revision, or those of a backup.
import type { Buffer } from "node:buffer";
import type { Past } from "../../../backup/past.ts";
import type { RoomOptions } from "../../../backup/store/writable.ts";
import { QuorateError } from "../../../core/errors.ts";
import { clusterSource, type KeySource, requireKeptRevision } from "../../../kv/source.ts";
import type { Context } from "../../context.ts";
import type { Values } from "../../flags.ts";
import type { sourceFlags } from "../snapshot/source-flags.ts";

type Chosen = Values<typeof sourceFlags> & RoomOptions;

export function readsBackup(flags: Chosen): boolean {
  return flags.snapshot !== undefined || flags.from !== undefined;
}

/** Refuses the flags that would mean nothing to the cluster, lest its present keys be taken for old ones. */
export function requireOneSource(flags: Chosen): void {
  if (readsBackup(flags)) return;
  if (flags.at !== undefined) {
    throw new QuorateError(
      "usage",
      "--at needs --from, since only a journal knows times; the cluster takes --revision, and on a managed node " +
        '"quorate snapshot list" shows where the backups are',
    );
  }
  if (flags.chain !== undefined) throw new QuorateError("usage", "--chain needs --from");
}

/** Nothing if the flags mean the cluster, in which case the code for backups is never loaded. */
export async function openBackup(context: Context, flags: Chosen & { whole?: boolean }): Promise<Past | undefined> {
  requireOneSource(flags);
  return readsBackup(flags) ? await (await import("../snapshot/source.ts")).openPast(context, flags) : undefined;
}

/** `prefix` is what will be read. */
export async function openKeySource(
  context: Context,
  flags: Chosen,
  prefix: Buffer,
): Promise<KeySource & AsyncDisposable> {
  const past = await openBackup(context, flags);
  if (past) return backupSource(past);
  const cluster = await context.clusterToRead();
  if (flags.revision !== undefined) await requireKeptRevision(cluster, flags.revision, prefix);
  return { ...clusterSource(cluster, flags.revision), [Symbol.asyncDispose]: () => Promise.resolve() };
}

function backupSource(past: Past): KeySource & AsyncDisposable {
  const { revision } = past;
  return {
    get: async (key) => ({ revision, kv: await past.get(key) }),
    scan: (prefix, options) => past.scan(prefix, options),
    async count(prefix) {
      let count = 0;
      for await (const { kvs } of past.scan(prefix, { anyOrder: true })) count += kvs.length;
      return { revision, count };
    },
    [Symbol.asyncDispose]: () => past[Symbol.asyncDispose](),
  };
}
