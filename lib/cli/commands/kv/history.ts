import type { Buffer } from "node:buffer";
import type { Past } from "../../../backup/past.ts";
import { refuseKine } from "../../../cluster/view.ts";
import { QuorateError } from "../../../core/errors.ts";
import { quoteKey } from "../../../kv/escape.ts";
import { type HistoryEntry, historyEntry, liveHistory } from "../../../kv/history.ts";
import { requireKeptRevision } from "../../../kv/source.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import type { Context } from "../../context.ts";
import { sizeCell } from "../../output.ts";
import { sourceFlags } from "../snapshot/source-flags.ts";
import { keyArgument, keyFlags, keyJson } from "./shared.ts";
import { openBackup } from "./source.ts";

type History = Awaited<ReturnType<typeof liveHistory>>;

export default defineCommand({
  summary: "list a key's changes that are still known",
  description: "The cluster knows those since its last compaction. A journal knows more, and their times.",
  args: [{ name: "KEY", help: "the key" }],
  flags: { ...keyFlags, ...sourceFlags },
  examples: [
    "quorate kv history /registry/secrets/shop/db",
    "quorate kv history /registry/secrets/shop/db --from /var/backups/etcd",
  ],
  timeoutMs: TIMEOUTS.none,
  async run(context, { args, flags }) {
    const { out, log } = context;
    const { keyspace, key } = keyArgument(args[0], flags);
    await using past = await openBackup(context, { ...flags, whole: true });
    const { revision, changes, compactedAt } =
      await (past ? fromBackup(past, key) : fromCluster(context, key, flags.revision));
    const lost = compactedAt &&
      `the cluster has compacted what came before revision ${compactedAt}; --from reads a journal`;
    if (changes.length === 0) {
      throw new QuorateError("not-found", `no change of ${quoteKey(key)} is known${lost ? `: ${lost}` : ""}`);
    }
    if (lost) log.info(lost);
    const shown = changes.map(({ timeMs, ...change }) => ({
      ...change,
      time: timeMs === undefined ? undefined : new Date(timeMs).toISOString(),
    }));
    const rows = shown.map(({ revision, type, sizeBytes, time }) => [revision, type, sizeCell(sizeBytes), time ?? "-"]);
    out.result(
      { ...keyJson(keyspace.name(key)), revision, compactedAt, changes: shown },
      out.table(["REVISION", "CHANGE", "SIZE", "TIME"], rows),
    );
  },
});

async function fromCluster(context: Context, key: Buffer, revision: number | undefined): Promise<History> {
  const cluster = await context.clusterToRead();
  refuseKine(cluster.view, "support for kv history");
  if (revision !== undefined) await requireKeptRevision(cluster, revision, key);
  return await liveHistory(cluster, key, revision);
}

async function fromBackup(past: Past, key: Buffer): Promise<History> {
  const changes: HistoryEntry[] = [];
  for await (const change of past.history(key)) changes.push(historyEntry(change));
  return { revision: past.revision, changes };
}
