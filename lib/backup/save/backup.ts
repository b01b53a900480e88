import type { Cluster } from "../../cluster/cluster.ts";
import { isKind, messageOf, QuorateError } from "../../core/errors.ts";
import { memberLabel } from "../../core/member.ts";
import { formatDuration } from "../../core/units.ts";
import type { Reporting } from "../../sys/log.ts";
import { abortable, scope } from "../../sys/time.ts";
import type { Recorded } from "../series.ts";
import type { Store } from "../store/store.ts";
import { reconcile } from "./catalog.ts";
import { findDonor } from "./download.ts";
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
  const choice = await findDonor(cluster, options);
  const { clusterId, quorum } = choice.view;
  log.info(cluster.describe());
  if (!quorum) log.warn(`there is no quorum, so ${memberLabel(choice.donor)} may lack the last writes`);
  const saved = await (dryRun ? foreseeSave(choice, store, options) : saveSnapshot(cluster, choice, store, options));
  if (dryRun) log.info(`would save revision ${saved.record.revision} from ${memberLabel(choice.donor)}`);

  let pruned: Pruned = { pruned: [] };
  if (keep !== undefined && !quorum) {
    pruned.heldBack = "the snapshot may be stale";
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
