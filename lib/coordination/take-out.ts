import { AGAIN, NotYet } from "../cluster/cluster.ts";
import type { ListedView, MemberView } from "../cluster/view.ts";
import { QuorateError } from "../core/errors.ts";
import { type Member, memberLabel } from "../core/member.ts";
import { voterCount } from "../core/quorum.ts";
import { type Claim, Claimant } from "./claimant.ts";
import { drainMember, type DrainResult } from "./drain.ts";
import { handOver, planLeaderMove, requireStatusRights } from "./hand-over.ts";
import type { Operation } from "./operation.ts";
import { describeFailingClients, listProxies } from "./registry.ts";
import type { Situation, Turn } from "./situation.ts";
import { type Intent, nextStep } from "./take-out-plan.ts";

export interface TakeOutOptions {
  /** Successors to try first, by ID. */
  prefer?: string[];
  /** Sees the turn as it was read, and gives the one to judge by. */
  onTurn?: (turn: Turn) => Turn;
  /** One more condition, checked on every view before a step is taken on it. */
  check?: (view: ListedView, turn: Turn) => void;
}

export type TakenOut =
  /** Nothing stands in the way any more, as of this view. */
  | { state: "ready"; member: MemberView }
  | { state: "skipped"; why: string }
  | { state: "gone" };

/** Takes the steps that `nextStep` asks for, one for each view. Disposing of it gives the reservation back. */
export class TakeOut implements AsyncDisposable {
  readonly claimant: Claimant;
  drained?: DrainResult;
  newLeader?: Member;
  #handOvers = 0;

  constructor(
    readonly operation: Operation,
    claim: Claim,
    readonly intent: Intent,
    readonly options: TakeOutOptions = {},
  ) {
    this.claimant = new Claimant(operation.cluster, claim, operation);
  }

  /** A round for `Operation.repeat`. A dry run walks all the steps on the one view, and takes none. */
  async advance(view: ListedView, signal: AbortSignal = this.claimant.signal): Promise<TakenOut | typeof AGAIN> {
    const { operation, intent, options } = this;
    const member = view.members.find(({ id }) => id === intent.id);
    if (!member) return { state: "gone" };
    const label = memberLabel(member);
    if (intent.act !== "remove" && voterCount(view.members) > 1) requireStatusRights(view);
    this.#noticeHandOver(view, member);
    // On every round, since it is often the drain that first sends clients to the member that has just restarted.
    if (!member.learner && (member.up || intent.act === "stop")) await this.#refuseWhileClientsFail(view, signal);
    let situation: Situation = view;
    let turn = await this.claimant.readTurn(view, signal, this.drained !== undefined);
    turn = options.onTurn?.(turn) ?? turn;
    for (;;) {
      const plan = nextStep(situation, turn, intent);
      if (plan.step === "refuse" || plan.step === "wait") return operation.stopAt(plan);
      options.check?.(view, turn);
      if (plan.step === "skip" || (intent.act === "remove" && !member.up && !member.learner)) {
        operation.confirm("silence", new NotYet("unavailable", `making sure of the state of ${label}`));
      }
      if (plan.step === "gone") return { state: "gone" };
      if (plan.step === "skip") return { state: "skipped", why: plan.why };
      if (plan.step === "act") {
        for (const risk of plan.risks) operation.once.warn(risk);
        return { state: "ready", member };
      }
      const listed = plan.step !== "reserve" || !plan.precaution;
      if (!operation.dryRun) {
        await this.#take(plan.step, view, signal);
        if (listed && plan.step !== "hand-over") operation.steps.add(plan.step);
        return AGAIN;
      }
      if (listed) operation.did(plan.step, `would ${describeStep(plan.step, label)}`);
      if (plan.step === "hand-over") situation = { ...view, leaderId: planLeaderMove(view, { off: member.id }).to.id };
      else turn = { state: "ours", drained: plan.step === "drain" };
    }
  }

  /** A member that clients cannot use is no replacement for this one. Its own maintenance is the cure, and is allowed. */
  async #refuseWhileClientsFail({ members }: ListedView, signal: AbortSignal): Promise<void> {
    const { operation: { cluster, once }, intent: { id, force, allowFailingClients, noForceFlag } } = this;
    for (const proxy of await listProxies(cluster.anyClient(id), { signal })) {
      const risk = describeFailingClients(proxy, members.filter((member) => member.id !== id));
      if (!risk) continue;
      if (!force && !allowFailingClients) {
        const flag = noForceFlag ? "--allow-outage" : "--allow-failing-clients";
        const override = allowFailingClients === undefined ? "" : `, or give ${flag}`;
        throw new QuorateError("refused", `${risk}; check the certificates and that proxy's log${override}`);
      }
      once.warn(risk);
    }
  }

  async #take(step: "reserve" | "drain" | "hand-over", view: ListedView, signal: AbortSignal): Promise<void> {
    const { claimant, intent, operation: { cluster, log } } = this;
    if (step === "reserve") return await claimant.reserve(view, signal);
    if (step === "drain") {
      return void (this.drained = await drainMember(cluster, claimant.reservation!, { signal, log }));
    }
    const move = planLeaderMove(view, { off: intent.id, prefer: this.options.prefer }, claimant.inForce);
    await handOver(view, move, { signal, log, reservation: claimant.inForce, earlierMoves: this.#handOvers++ });
  }

  /** Whatever etcd answered to the move, it is the next view that says what happened. */
  #noticeHandOver({ members, leaderId }: ListedView, member: Member): void {
    const leader = members.find(({ id }) => id === leaderId);
    if (this.#handOvers === 0 || !leader || leader.id === member.id) return;
    this.newLeader = leader;
    this.operation.did("hand-over", `moved leadership from ${memberLabel(member)} to ${memberLabel(leader)}`);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.claimant[Symbol.asyncDispose]();
  }
}

function describeStep(step: "reserve" | "drain" | "hand-over", label: string): string {
  if (step === "reserve") return "take the reservation";
  return step === "drain" ? `move the proxies' clients off ${label}` : `move leadership off ${label}`;
}
