import { tidyUp } from "../cluster/any-member.ts";
import { drainMember } from "../cluster/drain.ts";
import { moveLeadership } from "../cluster/leader.ts";
import { clearReservationOf, type Held, withReservation } from "../cluster/reservation.ts";
import type { ClusterView } from "../cluster/view.ts";
import { type Member, memberLabel } from "../core/member.ts";
import { isRancher } from "../discovery/access.ts";
import { stopCommands } from "../discovery/k3s-steps.ts";
import * as membership from "../etcd/membership.ts";
import { AGAIN, NotYet, type Operation } from "./operation.ts";
import { planRemove, type RemovalRequest } from "./plan-remove.ts";
import type { Turn } from "./situation.ts";

export interface RemovalOptions extends Omit<RemovalRequest, "id"> {
  /** The command, as the reservation names it. */
  command: string;
  /** One more condition, checked on every view that is acted on. */
  check?: (view: ClusterView, turn: Turn) => void;
  /** Runs before each request to remove. */
  beforeSending?: (view: ClusterView) => Promise<void>;
}

/** Returns once the member is no longer in the list. */
export async function removeMember(operation: Operation, member: Member, options: RemovalOptions): Promise<void> {
  const { cluster, log, signal } = operation;
  const { preset } = cluster.access;
  if (isRancher(preset) && options.command !== "proxy") {
    const stop = stopCommands(preset, "disable --now").join("; ");
    log.warn(
      `a removed ${preset.name} server that restarts may rejoin, or found a second cluster; on ${
        memberLabel(member)
      }, first run: ${stop}`,
    );
  }
  const pursue = (held?: Held): Promise<"done" | "reserve"> =>
    operation.repeat((view) => takeStep(operation, view, member, options, held), { signal: held?.signal });
  if (await pursue() === "reserve") {
    await withReservation(cluster, { member, operation: options.command }, { signal, log, ...options }, (held) => {
      operation.steps.add("reserve");
      return pursue(held);
    });
  } else await forgetReservation(operation, member.id);
  if (!operation.dryRun && operation.steps.has("remove")) log.info(`removed ${memberLabel(member)}`);
}

/** A removed member's reservation is void already, so failing to delete it does no harm. */
export async function forgetReservation({ cluster, dryRun }: Operation, id: string): Promise<void> {
  if (!dryRun) await tidyUp((signal) => clearReservationOf(cluster, id, signal));
}

async function takeStep(
  operation: Operation,
  view: ClusterView,
  { id }: Member,
  options: RemovalOptions,
  held: Held | undefined,
): Promise<"done" | "reserve" | typeof AGAIN> {
  const { cluster, log } = operation;
  const signal = held?.signal ?? operation.signal;
  const target = view.members.find((member) => member.id === id);
  if (!target) return "done";
  const label = memberLabel(target);
  const turn: Turn = held ? { state: "ours" } : await operation.readTurn(view);
  const plan = planRemove(view, turn, { ...options, id });
  if (plan.step === "refuse" || plan.step === "wait") operation.stopAt(plan);
  options.check?.(view, turn);
  if (!target.up && !target.learner) {
    operation.confirm("silence", new NotYet("unavailable", `making sure of the state of ${label}`));
  }
  if (plan.step === "remove") { for (const risk of plan.risks) operation.sayOnce("warn", `forced: ${risk}`); }

  if (operation.dryRun) {
    if (plan.step === "reserve") {
      operation.did("reserve", "would take the reservation");
      operation.did("drain", `would move the proxies' clients off ${label}`);
    }
    if (target.up && view.leaderId === id) operation.did("hand-over", `would move leadership off ${label}`);
    operation.did("remove", `would remove ${label}`);
    return "done";
  }
  if (plan.step === "reserve" || plan.step === "done") return plan.step;
  if (held?.reservation && !operation.steps.has("drain")) {
    await drainMember(cluster, held.reservation, { signal, log });
    operation.steps.add("drain");
    return AGAIN;
  }
  if (plan.step === "hand-over") {
    const { changed } = await moveLeadership(cluster, { off: id }, { signal, log });
    if (changed) operation.steps.add("hand-over");
    return AGAIN;
  }
  await options.beforeSending?.(view);
  return await operation.send(view, {
    step: "remove",
    what: `the removal of ${label}`,
    avoidId: id,
    passing: ["member not found"],
    call: (client, call) => membership.removeMember(client, id, call),
  }, signal);
}
