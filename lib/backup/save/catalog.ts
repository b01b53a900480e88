// The copies in etcd of the snapshots' records. The files are the truth; this only follows them.
import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import type { Cluster } from "../../cluster/cluster.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { shareUrl } from "../../core/endpoint.ts";
import { QuorateError } from "../../core/errors.ts";
import type { EtcdClient } from "../../etcd/client.ts";
import { canPass } from "../../etcd/errors.ts";
import { lastChangedAt, prefixRange, txn } from "../../etcd/kv.ts";
import { pagesOf } from "../../etcd/paging/pages.ts";
import { rangePage } from "../../etcd/paging/range-page.ts";
import { retry } from "../../sys/retry.ts";
import { formatRecord, SNAPSHOT_FORMAT, type SnapshotRecord } from "../format/record.ts";
import { findSnapshots } from "../inventory.ts";
import { placeOf, type Store } from "../store/store.ts";
import { PATIENCE_MS } from "./download.ts";

export const CATALOG_PREFIX = "/quorate/v1/snapshots/";
// etcd takes 128 operations and 1.5 MB in one transaction.
const BATCH_KEYS = 50;
const BATCH_BYTES = 200_000;
const MAX_ROUNDS = 5;

export interface CatalogEntry {
  key: string;
  modRevision: number;
  /** Absent if this release cannot read it. */
  record?: SnapshotRecord;
}

export interface Reconciled {
  clusterId: string;
  /** The places whose copies were written, and deleted. */
  added: string[];
  removed: string[];
}

export async function readCatalog(client: EtcdClient, prefix: string, signal: AbortSignal): Promise<CatalogEntry[]> {
  const entries: CatalogEntry[] = [];
  for await (const { kvs } of pagesOf((request) => rangePage(client, request, { signal }), prefixRange(prefix))) {
    for (const { key, modRevision, value } of kvs) {
      entries.push({ key: key.toString(), modRevision, record: SNAPSHOT_FORMAT.tryDecode(value) });
    }
  }
  return entries;
}

/** A folder is one node's, since the same path on another node is another folder. A bucket is everyone's. */
export function locationPrefix({ location, s3 }: Pick<Store, "location" | "s3">, node: string): string {
  const digest = createHash("sha256").update(s3 ? `${s3.endpoint} ${location}` : location).digest("hex").slice(0, 16);
  return `${CATALOG_PREFIX}${s3 ? "s3" : `local/${node}`}/${digest}/`;
}

/** A restored cluster has a new ID, but its members' old backups are still its own. */
function belongsTo(view: ClusterView, record: SnapshotRecord): boolean {
  const peerUrls = view.members.flatMap((member) => member.peerUrls);
  return record.clusterId === view.clusterId ||
    record.members.some((member) => shareUrl(member.peerUrls, peerUrls));
}

export interface ReconcileOptions {
  node: string;
  dryRun: boolean;
  signal: AbortSignal;
}

/** Makes the copies for one location match it. It never changes a file, and changes nothing if the listing fails. */
export async function reconcile(cluster: Cluster, store: Store, options: ReconcileOptions): Promise<Reconciled> {
  const { node, dryRun, signal } = options;
  const prefix = locationPrefix(store, node);
  const added = new Set<string>();
  const removed = new Set<string>();
  const overtaken = new QuorateError("unavailable", "the catalog keeps changing under us; run this again");
  let rounds = 0;

  const round = async (): Promise<Reconciled> => {
    const view = await cluster.open({ signal, patienceMs: PATIENCE_MS, listOnly: true, enough: (seen) => seen.quorum });
    const client = cluster.anyClient();
    // The catalog is read first, so a copy that a save adds meanwhile is not taken for one whose file is gone.
    const entries = await readCatalog(client, prefix, signal);
    const files = await store.list();
    const byKey = new Map(files.map((file) => [prefix + file.name, file]));
    const stale = entries.filter(({ key, record }) => {
      const file = byKey.get(key);
      return !file || (record && !file.problem && record.size !== file.size);
    });
    const current = new Set(entries.map(({ key }) => key)).difference(new Set(stale.map(({ key }) => key)));
    const missing = (await findSnapshots(store, files, (name) => !current.has(prefix + name)))
      .flatMap(({ name, place, record, problem }) =>
        record && !problem && (store.s3 || record.node === node) && belongsTo(view, record)
          ? [{ ...record, name, place, s3Endpoint: store.s3?.endpoint }]
          : []
      );
    // Deletions go apart, and first: etcd still takes them under NOSPACE.
    for (const batch of batches(stale, ({ key }) => key)) {
      const when = batch.map(({ key, modRevision }) => lastChangedAt(key, modRevision));
      const then = batch.map(({ key }) => ({ delete: { key } }));
      if (!dryRun && !(await txn(client, { when, then }, { signal })).succeeded) throw overtaken;
      for (const { key } of batch) removed.add(placeOf(store, key.slice(prefix.length)));
    }
    for (const batch of batches(missing, formatRecord)) {
      const then = batch.map((record) => ({ put: { key: prefix + record.name, value: formatRecord(record) } }));
      if (!dryRun) await txn(client, { then }, { signal });
      for (const { place } of batch) added.add(place);
    }
    return { clusterId: view.clusterId, added: [...added], removed: [...removed] };
  };
  return await retry(round, {
    signal,
    when: (error) => (error === overtaken || canPass(error)) && ++rounds < MAX_ROUNDS,
  });
}

function* batches<T>(items: T[], textOf: (item: T) => string): Generator<T[]> {
  for (let next = 0; next < items.length;) {
    const batch: T[] = [];
    for (let bytes = 0; next < items.length && batch.length < BATCH_KEYS && bytes < BATCH_BYTES; next++) {
      batch.push(items[next]);
      bytes += Buffer.byteLength(textOf(items[next]));
    }
    yield batch;
  }
}
