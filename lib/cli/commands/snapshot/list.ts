import { parseNamePart } from "../../../backup/format/names.ts";
import { findSnapshots, type Found, newestFirst } from "../../../backup/inventory.ts";
import { describeMissing, JOURNAL_FOLDER, listChains, type Span, spansOf } from "../../../backup/journal/chain.ts";
import { CATALOG_PREFIX, readCatalog } from "../../../backup/save/catalog.ts";
import { parseLocation } from "../../../backup/store/location.ts";
import type { S3Flags } from "../../../backup/store/s3-settings.ts";
import { refuseKine } from "../../../cluster/view.ts";
import { messageOf } from "../../../core/errors.ts";
import { plural } from "../../../core/text.ts";
import { formatSize, formatTime } from "../../../core/units.ts";
import { rankSources } from "../../../discovery/choose.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import type { Context } from "../../context.ts";
import { parsed } from "../../flags.ts";
import { namesNodeFolder } from "../node/shared.ts";
import { locationArgument, s3Flags } from "./flags.ts";
import {
  findOwnBackups,
  type LocationFlags,
  needsNoClusterWith,
  openLocation,
  snapshotJson,
  spanJson,
} from "./shared.ts";

export default defineCommand({
  summary: "list the snapshots in a location, or the whole cluster's, newest first",
  description:
    "With LOCATION it reads the files' records, and needs no cluster. Without, it reads the catalog in etcd, " +
    "and on a managed node its own location too.",
  args: [{ ...locationArgument, optional: true }],
  flags: { name: parsed("BASE", "only those with this base name", parseNamePart), ...s3Flags },
  examples: ["quorate snapshot list", "quorate snapshot list /var/backups/etcd --json"],
  timeoutMs: TIMEOUTS.none,
  async run(context, { args: [location], flags }) {
    const [all, spans] =
      await (location === undefined ? everywhere(context, flags) : fromLocation(context, location, flags));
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

async function fromLocation(context: Context, location: string, flags: LocationFlags): Promise<[Found[], Span[]]> {
  using store = await openLocation(context, parseLocation(location), flags);
  using journal = await store.within(JOURNAL_FOLDER, false);
  return [await findSnapshots(store, await store.list()), (await listChains(journal)).flatMap(spansOf).reverse()];
}

/** On a node, either the cluster or its own location will do. */
async function everywhere(context: Context, flags: S3Flags): Promise<[Found[], Span[]]> {
  const namesCluster = !namesNodeFolder(context) &&
    rankSources(context.globals, context.host.env, context.globals.preset === "node").length > 0;
  const own = namesCluster ? undefined : await findOwnBackups(context, flags);
  if (!own) return [await fromCatalog(context), []];
  const [catalog, here] = await Promise.allSettled([
    fromCatalog(context),
    fromLocation(context, own.location, own.flags),
  ]);
  if (catalog.status === "rejected" && here.status === "rejected") throw here.reason;
  if (catalog.status === "rejected") {
    context.log.warn(`the other nodes' snapshots are left out: ${messageOf(catalog.reason)}`);
  }
  if (here.status === "rejected") context.log.warn(`this node's own location is left out: ${messageOf(here.reason)}`);
  const [files, spans] = here.status === "fulfilled" ? here.value : [[], []];
  // The same path on another node is another file, but its name has that node's.
  const others = (catalog.status === "fulfilled" ? catalog.value : []).filter(({ place }) =>
    !files.some((file) => file.place === place)
  );
  return [[...files, ...others].sort(newestFirst), spans];
}

function spanRow(span: Span): string[] {
  const missing = describeMissing(span);
  const chain = missing ? `${span.chain.id} (${missing})` : span.chain.id;
  // Rounded up, so that the printed time is within it.
  const fromMs = Math.min(span.fromMs + 999, span.toMs);
  return [formatTime(fromMs), formatTime(span.toMs), `${span.fromRevision}-${span.toRevision}`, chain];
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
