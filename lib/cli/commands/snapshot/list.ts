import { parseNamePart } from "../../../backup/format/names.ts";
import { findSnapshots, type Found, newestFirst } from "../../../backup/inventory.ts";
import { describeMissing, JOURNAL_FOLDER, listChains, type Span, spansOf } from "../../../backup/journal/chain.ts";
import { CATALOG_PREFIX, readCatalog } from "../../../backup/save/catalog.ts";
import { parseLocation } from "../../../backup/store/location.ts";
import type { S3Flags } from "../../../backup/store/s3-settings.ts";
import { refuseKine } from "../../../cluster/view.ts";
import { plural } from "../../../core/text.ts";
import { formatSize, formatTime } from "../../../core/units.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import type { Context } from "../../context.ts";
import { parsed } from "../../flags.ts";
import { locationArgument, s3Flags } from "./flags.ts";
import { needsNoClusterWith, openLocation, snapshotJson, spanJson } from "./shared.ts";

export default defineCommand({
  summary: "list the snapshots in a location, or the whole cluster's, newest first",
  description:
    "With LOCATION it reads the files' records, and needs no cluster. Without, it reads the catalog in etcd.",
  args: [{ ...locationArgument, optional: true }],
  flags: { name: parsed("BASE", "only those with this base name", parseNamePart), ...s3Flags },
  examples: ["quorate snapshot list", "quorate snapshot list /var/backups/etcd --json"],
  timeoutMs: TIMEOUTS.none,
  async run(context, { args: [location], flags }) {
    const [all, spans] = location === undefined
      ? [await fromCatalog(context), []]
      : await fromLocation(context, location, flags);
    const found = all.filter(({ name, record }) =>
      flags.name === undefined || (record ? record.base === flags.name : name.startsWith(`${flags.name}-`))
    );
    const rows = found.map(({ createdMs, record, size, place, problem }) => [
      formatTime(createdMs),
      record?.node ?? "-",
      record?.clusterId ?? "-",
      record?.revision ?? "-",
      formatSize(size),
      problem ? `${place} (${problem})` : place,
    ]);
    context.out.result(
      { snapshots: found.map(snapshotJson), journal: spans.map(spanJson) },
      [
        ...rows.length > 0 || spans.length === 0
          ? context.out.table(["CREATED", "NODE", "CLUSTER", "REVISION", "SIZE", "PLACE"], rows)
          : [],
        ...rows.length > 0 && spans.length > 0 ? [""] : [],
        ...spans.length > 0
          ? context.out.table(["RESTORABLE FROM", "UNTIL", "REVISIONS", "CHAIN"], spans.map(spanRow))
          : [],
      ],
    );
  },
});

async function fromLocation(context: Context, location: string, flags: S3Flags): Promise<[Found[], Span[]]> {
  using store = await openLocation(context, parseLocation(location), flags);
  using journal = await store.within(JOURNAL_FOLDER, false);
  return [await findSnapshots(store, await store.list()), (await listChains(journal)).flatMap(spansOf).reverse()];
}

function spanRow(span: Span): string[] {
  const missing = describeMissing(span);
  const chain = missing ? `${span.chain.id} (${missing})` : span.chain.id;
  return [formatTime(span.fromMs + 999), formatTime(span.toMs), `${span.fromRevision}-${span.toRevision}`, chain];
}

async function fromCatalog(context: Context): Promise<Found[]> {
  const cluster = await context.clusterToRead().catch(needsNoClusterWith("a LOCATION"));
  refuseKine(cluster.view, "snapshots");
  const entries = await cluster.call((client) => readCatalog(client, CATALOG_PREFIX, context.signal));
  const records = entries.flatMap(({ record }) => record ?? []);
  const unread = entries.length - records.length;
  if (unread > 0) context.log.warn(`left out ${plural(unread, "record")} that this release cannot read`);
  return records.map((record) => (
    { name: record.name, place: record.place, size: record.size, createdMs: Date.parse(record.createdAt), record }
  )).sort(newestFirst);
}
