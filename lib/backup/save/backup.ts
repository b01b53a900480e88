import type { Cluster } from "../../cluster/cluster.ts";
import { isKind, messageOf, QuorateError } from "../../core/errors.ts";
import { isAtLeast } from "../../core/etcd-version.ts";
import { memberLabel } from "../../core/member.ts";
import { plural } from "../../core/text.ts";
import { formatDuration } from "../../core/units.ts";
import { holdsV2Keys } from "../../etcd/http.ts";
import type { Reporting } from "../../sys/log.ts";
import { abortable, scope } from "../../sys/time.ts";
import type { Recorded } from "../series.ts";
import type { Store } from "../store/store.ts";
import { locationPrefix, readCatalog, reconcile } from "./catalog.ts";
import { type Choice, findDonor } from "./download.ts";
import { prune, type Pruned } from "./prune.ts";
import { foreseeSave, type SaveOptions, saveSnapshot } from "./save.ts";

const CATALOG_PATIENCE_MS = 15_000;

export interface BackupOptions extends SaveOptions {
  keep?: number;
  dryRun: boolean;
}

export interface Backup extends Pruned {
  saved: Recorded;
  /** It came from a cluster without quorum. */
  stale: boolean;
  catalogued: boolean;
}

/** One whole turn: save, prune, and bring the catalog up to date. */
export async function backUp(cluster: Cluster, store: Store, options: BackupOptions): Promise<Backup> {
  const { keep, dryRun, log } = options;
  const choice = await beginBackup(cluster, options);
  const { clusterId, quorum } = choice.view;
  if (store.made && quorum) await warnIfFolderHadGone(cluster, store, options);
  const saved = await (dryRun ? foreseeSave(choice, store, options) : saveSnapshot(cluster, choice, store, options));
  if (dryRun) log.info(`would save revision ${saved.record.revision} from ${memberLabel(choice.donor)}`);

  let pruned: Pruned = { pruned: [] };
  if (keep !== undefined && (!quorum || ("uncompared" in saved && saved.uncompared))) {
    pruned.heldBack = quorum ? "the snapshot was not compared with another member" : "the snapshot may be stale";
    log.warn(`nothing is pruned, because ${pruned.heldBack}`);
  } else if (keep !== undefined) {
    try {
      pruned = await prune(store, { ...options, clusterId, keep, saved });
    } catch (cause) {
      options.signal.throwIfAborted();
      // A dry run does not make the folder.
      if (!(dryRun && !store.s3 && isKind(cause, "not-found"))) {
        const lead = dryRun ? "" : `${saved.place} is saved, but pruning failed: `;
        throw new QuorateError("failed", lead + messageOf(cause), { cause, details: { place: saved.place } });
      }
    }
  }
  const catalogued = !dryRun && quorum && await tryToReconcile(() => Promise.resolve(cluster), store, options);
  return { saved, stale: !quorum, catalogued, ...pruned };
}

/** Chooses the member to read from, and says what its snapshot will lack. */
export async function beginBackup(cluster: Cluster, options: BackupOptions): Promise<Choice> {
  const { log, signal } = options;
  const choice = await findDonor(cluster, options);
  const { view, donor } = choice;
  log.info(cluster.describe());
  if (!view.quorum) log.warn(`there is no quorum, so ${memberLabel(donor)} may lack the last writes`);
  if (!isAtLeast(donor.status.version, "3.6") && await holdsV2Keys(donor.client, signal)) {
    log.warn(
      "the cluster has keys of etcd's v2 API, which no snapshot holds; a restore loses them, so copy them apart",
    );
  }
  return choice;
}

/** A script may well delete its own folder after each save, so this is no refusal. */
async function warnIfFolderHadGone(
  cluster: Cluster,
  store: Store,
  { node, log, signal }: BackupOptions,
): Promise<void> {
  const known = await readCatalog(cluster.anyClient(), locationPrefix(store, node), signal).catch(() => []);
  if (known.length === 0) return;
  log.warn(
    `${store.location} held ${plural(known.length, "snapshot")}, but had gone and was made again; check its mount`,
  );
}

/** The files are safe whatever becomes of their copies in etcd, as under NOSPACE, so a failure is only a warning. */
export async function tryToReconcile(
  reach: () => Promise<Cluster>,
  store: Store,
  options: Reporting & { node: string },
): Promise<boolean> {
  const late = (): Error => new Error(`it took over ${formatDuration(CATALOG_PATIENCE_MS)}`);
  using wait = scope(options.signal, CATALOG_PATIENCE_MS, late);
  try {
    const { signal } = wait;
    await abortable(reconcile(await reach(), store, { node: options.node, dryRun: false, signal }), signal);
    return true;
  } catch (error) {
    options.log.warn(
      `the catalog in etcd is not updated (${messageOf(error)}); "quorate snapshot reconcile" catches up`,
    );
    return false;
  }
}
