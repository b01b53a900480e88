// The command's side of `node restart`: the checks before the node is asked.
import { type Cluster, NotYet } from "../../cluster/cluster.ts";
import type { ListedView } from "../../cluster/view.ts";
import { readReservation } from "../../coordination/reservation.ts";
import { describeDown, freeTurn, votersDown } from "../../coordination/situation.ts";
import { nextStep } from "../../coordination/take-out-plan.ts";
import { messageOf, QuorateError } from "../../core/errors.ts";
import { isAtLeast } from "../../core/etcd-version.ts";
import { type Reporting, sayingOnce } from "../../sys/log.ts";
import { acceptsOutage } from "../rules/turn.ts";
import { checkUpgrade } from "../checks/upgrade.ts";

// Another node's turn can end between our look and our reading of the reservation.
const MAX_DOUBTS = 3;

export interface RestartWish {
  name: string;
  /** Absent if the program is the one that runs. */
  change?: { from: string; to: string };
  allowOutage: boolean;
  force: boolean;
}

/** It waits out the turns of other nodes, which may be running the same command. */
export async function checkRestart(
  cluster: Cluster,
  wish: RestartWish,
  options: Reporting & { tempDir: string },
): Promise<void> {
  const once = sayingOnce(options.log);
  let doubts = 0;
  await cluster.until(async (view) => {
    const reservation = await readReservation(cluster.anyClient(), view, options);
    const down = votersDown(view.members);
    if (down.some(({ id }) => id === reservation?.memberId)) throw new NotYet("refused", describeDown(down));
    const obstacles = await findObstacles(cluster, view, wish, { ...options, log: once });
    if (obstacles.length === 0) return;
    const doubtful = obstacles.some(({ unchecked }) => unchecked) && ++doubts < MAX_DOUBTS;
    throw new (doubtful ? NotYet : QuorateError)("refused", obstacles.map(({ why }) => why).join(". "));
  }, { onWait: (error) => once.info(`waiting: ${messageOf(error)}`) });
}

async function findObstacles(
  cluster: Cluster,
  view: ListedView,
  { name, change, allowOutage, force }: RestartWish,
  options: Reporting & { tempDir: string },
): Promise<{ why: string; unchecked: boolean }[]> {
  const own = view.members.find((member) => member.name === name);
  if (!own) return [{ why: "this node has no member", unchecked: false }];
  const plan = nextStep(view, freeTurn(view.alarms), {
    act: "stop",
    id: own.id,
    allowOutage: acceptsOutage(view.members, allowOutage),
    despiteNospace: allowOutage,
    force: false,
    noForceFlag: true,
  });
  if (plan.step === "refuse" && !plan.doubtful) throw new QuorateError(plan.kind, plan.why);
  if (plan.step === "refuse") return [{ why: plan.why, unchecked: true }];
  if (!change) return [];
  const { findings, warnings = [] } = await checkUpgrade(cluster, view, change.to, options);
  for (const warning of warnings) options.log.warn(warning);
  const obstacles = findings.map(({ message, remedy, unchecked }) => ({ why: `${message}; ${remedy}`, unchecked }));
  if (obstacles.length > 0 || force) return obstacles;
  const down = votersDown(view.members);
  if (down.length > 0) return [{ why: `${describeDown(down)}; bring it back first, or give --force`, unchecked: true }];
  if (isAtLeast(change.to, change.from)) return [];
  return [{
    why: `${change.to} is a downgrade from ${change.from}; the cluster's version still allows it, with --force`,
    unchecked: false,
  }];
}
