// The cluster's side of `node restart --downgrade`: etcd's own procedure, up to the restarts.
import { AGAIN, type Cluster, NotYet } from "../../cluster/cluster.ts";
import { membersUp } from "../../cluster/view.ts";
import { describeDown, votersDown } from "../../coordination/situation.ts";
import { messageOf, QuorateError } from "../../core/errors.ts";
import { isAtLeast, seriesOf } from "../../core/etcd-version.ts";
import { cancelDowngrade, enableDowngrade } from "../../etcd/maintenance.ts";
import { clusterVersionOf, downgradeUnderWay } from "../../inspect/status.ts";
import { type Reporting, sayingOnce } from "../../sys/log.ts";
import { isEnforced } from "../clients/users.ts";
import { decideDowngrade } from "../rules/downgrade.ts";

type Change = { from: string; to: string };
type Options = Reporting & { dryRun: boolean };

/** Several nodes may run it at once. */
export async function prepareDowngrade(
  cluster: Cluster,
  change: Change,
  { signal, log, dryRun }: Options,
): Promise<void> {
  const once = sayingOnce(log);
  await cluster.until<void>(async (view) => {
    const plan = decideDowngrade({
      ...change,
      clusterVersion: await clusterVersionOf(view, { signal, remainingMs: Infinity }),
      underWay: downgradeUnderWay(view),
      members: view.members.map((member) => ({
        ...member,
        version: member.status?.version,
        storageSeries: member.status?.storageSeries,
      })),
      enforced: await isEnforced(view, cluster.longCall) ?? false,
    });
    if (plan.step === "refuse") throw new QuorateError("refused", plan.why);
    if (plan.step === "wait") throw new NotYet("unavailable", plan.why);
    if (plan.step === "restart") return;
    const down = votersDown(view.members);
    if (down.length > 0) throw new QuorateError("refused", `${describeDown(down)}; bring it back first`);
    once.info(
      `${dryRun ? "would enable" : "enabling"} etcd's downgrade to ${seriesOf(change.to)}, for the whole cluster`,
    );
    if (dryRun) return;
    await enableDowngrade(cluster.anyClient(), seriesOf(change.to), cluster.longCall);
    return AGAIN;
  }, { onWait: (error) => once.info(`waiting: ${messageOf(error)}`) });
}

/** While a downgrade stands, the cluster's version stays low, whatever its members run. Says whether it has ended one. */
export async function settleDowngrade(
  cluster: Cluster,
  change: Change,
  options: Options & { cancelDowngrade: boolean },
): Promise<boolean> {
  const view = await cluster.open();
  const series = downgradeUnderWay(view);
  if (series === undefined) return false;
  if (!options.cancelDowngrade) {
    if (isAtLeast(seriesOf(change.from), seriesOf(change.to))) return false;
    throw new QuorateError("refused", `a downgrade to ${series} is under way; to give that up, add --cancel-downgrade`);
  }
  options.log.info(`${options.dryRun ? "would cancel" : "cancelling"} the downgrade to ${series}`);
  const newer = membersUp(view).find(({ status }) => status?.downgradeTo)?.client ?? cluster.anyClient();
  if (!options.dryRun) await cancelDowngrade(newer, cluster.longCall);
  return true;
}
