import { AGAIN, NotYet } from "../cluster/cluster.ts";
import type { ClusterView } from "../cluster/view.ts";
import type { Operation } from "../coordination/operation.ts";
import type { SeenMember } from "../coordination/situation.ts";
import { QuorateError } from "../core/errors.ts";
import { memberLabel } from "../core/member.ts";
import { EtcdError } from "../etcd/errors.ts";
import { markLog } from "../etcd/maintenance.ts";
import { requestPromotion } from "../etcd/membership.ts";
import { planPromote } from "./plan-promote.ts";

export interface PromotionOptions {
  /** Leave the judgement of its progress to etcd. */
  force: boolean;
  /** Wait for it to be up even if it was a voter already. */
  awaitUp: boolean;
}

/** Waits for the learner to start and catch up, promotes it, and returns once it serves as a voter. */
export function promoteMember(operation: Operation, id: string, options: PromotionOptions): Promise<SeenMember> {
  let marked: { index: number; at: number } | undefined;
  const round = async (view: ClusterView): Promise<SeenMember | typeof AGAIN> => {
    const member = view.members.find((candidate) => candidate.id === id);
    if (!member) throw new QuorateError("not-found", `member ${id} has been removed meanwhile`);
    const label = memberLabel(member);
    const plan = planPromote(member, marked && { ...marked, ageMs: performance.now() - marked.at }, options.force);
    const promoted = operation.steps.has("promote");
    if (plan.step === "done") {
      if (!member.up && (promoted || options.awaitUp) && !options.force && !operation.dryRun) {
        throw new NotYet("unavailable", `${label} is a voter, but is not up: ${member.problem}`);
      }
      operation.log.info(promoted ? `promoted ${label}` : `${label} is a voter already`);
      return member;
    }
    const { error } = member;
    if (plan.step === "wait" && error instanceof EtcdError && error.failure === "tls" && error.kind === "denied") {
      throw new QuorateError("denied", `the learner ${label} cannot be asked for its progress: ${error.message}`);
    }
    if (operation.dryRun) {
      operation.did("promote", `would promote ${label} once it has started and caught up`);
      return member;
    }
    if (plan.step === "mark" || plan.step === "wait") {
      operation.once.info(`waiting for the learner ${id} to start and catch up`);
      operation.progress.show(plan.why, plan.fraction);
      if (plan.step === "wait") throw new NotYet("unavailable", plan.why);
      const index = await markLog(operation.cluster.anyClient(), { signal: operation.signal });
      marked = { index, at: performance.now() };
      return AGAIN;
    }
    if (options.force) operation.once.warn(`forced: if ${label} is not running, the cluster may lose quorum`);
    await operation.send(view, {
      step: "promote",
      what: `the promotion of ${label}`,
      passing: ["can only promote a learner member", "member not found"],
      call: (client, call) => requestPromotion(client, id, call),
    });
    return AGAIN;
  };
  // Waiting out a silent third member would make every mark stale.
  const enough = ({ members, leaderId }: ClusterView): boolean =>
    members.some((member) => member.id === leaderId && member.up) &&
    members.some((member) => member.id === id && (member.learner ? member.status !== undefined : member.up));
  return operation.repeat(round, { enough });
}
