// What a recovery plan is made from.
import { Cluster, ELECTION_MS } from "../../cluster/cluster.ts";
import type { ListedView } from "../../cluster/view.ts";
import { type Access, isRancher } from "../../discovery/access.ts";
import { stackedFolders } from "../../discovery/presets/kubeadm.ts";
import { sleep } from "../../sys/time.ts";
import { planRecovery, type RecoveryPlan, votersMissing } from "./lost-quorum.ts";
import type { NodeKind } from "./rebuild-steps.ts";

const LOOK_MS = 4000;

/** Looks at the cluster and this node, and changes neither. `credentials` are the flags that the printed steps need. */
export async function surveyRecovery(
  cluster: Cluster,
  remainingMs: number,
  credentials: string[],
): Promise<RecoveryPlan> {
  const view = await lookPastElection(cluster, remainingMs);
  return planRecovery(view, await nodeKind(cluster.access.preset), credentials);
}

/** With a majority running, a lack of quorum may be no more than an election. */
async function lookPastElection(cluster: Cluster, remainingMs: number): Promise<ListedView> {
  const giveUpAt = performance.now() + Math.min(ELECTION_MS, remainingMs - LOOK_MS);
  for (;; await sleep(250, cluster.signal)) {
    const view = await cluster.openList({ enough: ({ quorum }) => quorum });
    if (view.quorum || view.kine || votersMissing(view.members) > 0 || performance.now() >= giveUpAt) return view;
  }
}

async function nodeKind(preset: Access["preset"]): Promise<NodeKind> {
  if (!preset || isRancher(preset)) return preset;
  if (preset.name === "node") return { name: "node" };
  const folders = await stackedFolders(preset.dir);
  return folders && { name: "kubeadm", dir: preset.dir, ...folders };
}
