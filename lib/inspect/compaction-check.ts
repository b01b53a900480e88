// doctor's check that an announced compaction has happened.
import { type ClusterView, membersUp } from "../cluster/view.ts";
import { isKind } from "../core/errors.ts";
import { announcedIn, COMPACT_KEY, isUncompacted, range } from "../etcd/kv.ts";
import { sleep } from "../sys/time.ts";
import { type CheckOutcome, found } from "./finding.ts";

/** A compactor announces first, and compacts at once. */
const GRACE_MS = 2000;

export async function checkCompaction(view: ClusterView, signal: AbortSignal): Promise<CheckOutcome> {
  const [up] = membersUp(view);
  const read = up && await range(up.client, { key: COMPACT_KEY }, { signal })
    .catch((error) => isKind(error, "denied") ? undefined : Promise.reject(error));
  if (!read) return { findings: [], skipped: true };
  const announced = announcedIn(read.kvs[0], read.header.revision);
  const isOverdue = async (): Promise<boolean> => !!announced && await isUncompacted(up.client, announced, { signal });
  if (!await isOverdue() || !await sleep(GRACE_MS, signal).then(isOverdue)) return { findings: [] };
  return {
    findings: [found(
      `a client has announced a compaction to revision ${announced} in ${COMPACT_KEY}, and has not made it`,
      "give kube-apiserver's user etcd's root role, or start it with --etcd-compaction-interval=0 and let quorate compact",
    )],
  };
}
