// Gathers the facts for the round rule, and performs its actions, for as long as one etcd process runs.
import type { Cluster } from "../../../cluster/cluster.ts";
import type { ListedView, MemberView } from "../../../cluster/view.ts";
import { messageOf } from "../../../core/errors.ts";
import { promoteMember } from "../../../members/promote.ts";
import { updateMember } from "../../../members/update.ts";
import { type Logger, rateLimited } from "../../../sys/log.ts";
import { clearRemovedClients } from "../../clients/users.ts";
import { describeNoElection, describeNoQuorum, greetOthers, lookChecked } from "../../peers/survey.ts";
import { misdatedCas } from "../../pki/authority.ts";
import { conditionOfMember } from "../../rules/change.ts";
import type { LaunchRecord } from "../../rules/child.ts";
import { decideRound, type RoundAction, type RoundFacts, type RoundPlan } from "../../rules/round.ts";
import { describeSkew, type Neighbour, SPLIT_REMEDY } from "../../rules/start.ts";
import type { ChangeRequest } from "../../rules/state.ts";
import { peerUrlOf } from "../../settings/addresses.ts";
import { BUSY_ROUND_MS, nodeOperation, ROUND_MS, type Session, withTimeout } from "../session.ts";
import { carryOutRequest, concludeTrial } from "../trial.ts";
import { AuthorityKeeper, publishEntry } from "../upkeep.ts";
import { LearnerSweep } from "./learners.ts";
import { keepOwnCopy } from "./program.ts";
import { endOwnTurn, takeOwnTurn } from "./turn.ts";
import { prepareUpgrade, shareOutcome } from "./upgrade.ts";

const STEP_MS = 30_000;
const START_MS = 5000;
const AGAIN_MS = 20;
const GREET_EVERY_MS = 30_000;
const GREET_WITHOUT_QUORUM_MS = 3000;
const WARN_EVERY_MS = 60_000;

export class MemberRounds {
  /** As last seen through a quorum. */
  member?: MemberView;
  #settled = false;
  #hasServed = false;
  /** Once for each run of etcd is enough, since each removal restarts it. */
  #clearedRemoved = false;
  /** The first of the looks that have not found its member up. */
  #downSince?: number;
  #memberId?: string;
  #rival?: string;
  #greetedAt = performance.now();
  readonly #keeper: AuthorityKeeper;
  readonly #sweep: LearnerSweep;
  readonly #log: Logger;

  constructor(readonly session: Session, readonly cluster: Cluster, readonly etcd: LaunchRecord) {
    const { node } = session;
    this.#keeper = new AuthorityKeeper(node, cluster);
    this.#sweep = new LearnerSweep(node, cluster);
    this.#log = rateLimited(node.log, 1, WARN_EVERY_MS);
  }

  /** Returns when etcd is to be stopped, or when the signal aborts. */
  async run(signal: AbortSignal): Promise<void> {
    const startedAt = performance.now();
    const pauseMs = (): number => this.#hasServed || performance.now() - startedAt > STEP_MS ? ROUND_MS : BUSY_ROUND_MS;
    let then: RoundPlan["then"] = "again";
    while (
      then !== "stop" && await this.session.node.sleepUnlessAsked(then === "again" ? AGAIN_MS : pauseMs(), signal)
    ) {
      then = await this.#round(signal).catch((error) => {
        if (!signal.aborted) this.#log.warn(`the node will try again: ${messageOf(error)}`);
        return "rest" as const;
      });
    }
  }

  async #round(life: AbortSignal): Promise<RoundPlan["then"]> {
    const { cluster, session, session: { node } } = this;
    using limit = withTimeout(life, STEP_MS);
    const { signal } = limit;
    this.#memberId ??= (await node.store.dataOwner())?.memberId;
    const look = await lookChecked(cluster, { signal });
    const view = node.view = look.view;
    this.member = view?.members.find(({ id }) => id === this.#memberId);
    this.#downSince = this.member?.up ? undefined : this.#downSince ?? performance.now();
    const downForMs = this.#downSince && performance.now() - this.#downSince;
    if (view && this.member) await node.rememberMembers(view.members);
    if (
      await carryOutRequest(
        session,
        conditionOfMember(downForMs, this.#settled),
        life,
        (request, wanted) => this.#takeTurnFor(request, wanted),
      )
    ) {
      // If the request has failed, the next round gives the turn back.
      this.#settled = false;
      return "again";
    }
    const starting = (downForMs ?? 0) < START_MS;
    const noQuorum = describeNoQuorum(look, starting) ??
      (starting ? undefined : await describeNoElection(look, signal));
    const plan = decideRound({ ...await this.#gather(view, signal), noQuorum });
    // A session that ends must not say that it serves, nor conclude the trial of the next one.
    if (session.ending.aborted) return "rest";
    try {
      for (const action of plan.actions) await this.#perform(action, view!, signal);
    } catch (error) {
      if (this.#settled && !life.aborted) await this.#report(plan.status);
      throw error;
    }
    if (plan.then !== "stop" || plan.status?.state !== "serving") await this.#report(plan.status);
    return plan.then;
  }

  async #gather(view: ListedView | undefined, signal: AbortSignal): Promise<RoundFacts> {
    const { node } = this.session;
    const misdated = (): boolean => !this.etcd.redated && misdatedCas(node.authority!).length > 0;
    const wasMisdated = misdated();
    const others = await this.#greet(
      wasMisdated ? 0 : view ? GREET_EVERY_MS : GREET_WITHOUT_QUORUM_MS,
      view !== undefined,
      signal,
    );
    // The clock may have been set while the peers were asked.
    const refusesOwnCa = wasMisdated && misdated();
    const stored = !this.member?.up ? undefined : await this.#keeper.read(signal).catch((error) => {
      signal.throwIfAborted();
      return void this.#log.warn(`cannot read the CA in etcd: ${messageOf(error)}`);
    });
    const { state, authority, settings } = node;
    return {
      state,
      peers: settings.peers,
      peerUrl: peerUrlOf(settings),
      memberId: this.#memberId,
      authority: authority!,
      etcd: { version: this.etcd.etcdVersion!, trusts: this.etcd.trusts },
      refusesOwnCa,
      members: view?.members,
      stored,
      others,
      settled: this.#settled && !state.trial,
    };
  }

  /** Gives the peers, in the rounds in which it is time to ask them. */
  async #greet(everyMs: number, quorum: boolean, signal: AbortSignal): Promise<Neighbour[]> {
    if (performance.now() - this.#greetedAt < everyMs) return [];
    const { node } = this.session;
    const others = await greetOthers(node, signal);
    this.#greetedAt = performance.now();
    const skew = describeSkew(others);
    if (skew) this.#log.warn(skew);
    const { clusterId } = node.authority!;
    const rival = others.find(({ said }) => said?.state === "serving" && said.authority?.clusterId !== clusterId);
    this.#rival = rival && `${rival.address} serves cluster ${rival.said!.authority?.clusterId}`;
    if (rival && quorum) {
      this.#log.error(`there are two clusters: ${this.#rival}, and this node ${clusterId}; ${SPLIT_REMEDY}`);
    }
    return others;
  }

  async #perform(action: RoundAction, view: ListedView, signal: AbortSignal): Promise<void> {
    const { cluster, session, session: { node } } = this;
    const member = this.member!;
    switch (action.do) {
      case "save":
        return await node.writer.apply(action.transition);
      case "adopt":
      case "store-authority":
        await this.#keeper.perform(action, signal);
        return await session.serveClients();
      case "promote": {
        const operation = await nodeOperation(node, cluster, "joining", signal);
        return void await promoteMember(operation, member.id, { force: false, awaitUp: true });
      }
      case "update-peer-url": {
        const operation = await nodeOperation(node, cluster, "waiting", signal);
        return void await updateMember(operation, member, {
          peerUrls: [peerUrlOf(node.settings)],
          force: true,
        });
      }
      case "settle":
        return await session.trialTimer.whileHeld(async () => {
          // The others learn of a failed program before the end of this turn lets the next one go.
          await shareOutcome(node, cluster);
          await endOwnTurn(cluster, member, signal);
          await concludeTrial(session, this.etcd.etcdVersion);
          this.#settled = true;
        }).then(async () => {
          await node.writer.recordDataDisk().catch((error) => node.log.warn(messageOf(error)));
          await keepOwnCopy(node, this.etcd.etcdVersion!);
        });
      case "take-turn-for-ca": {
        const allowOutage = node.authority!.outageAccepted === true;
        const reason = "a change of the CA or of the clients";
        await takeOwnTurn(
          node,
          member,
          { reason, allowOutage, allowFailingClients: true },
          signal,
        );
        return await node.report("waiting", `for etcd to stop, for ${reason}`);
      }
      case "publish":
        return await publishEntry(node, cluster, {
          memberId: member.id,
          rival: this.#rival,
          heldBack: this.etcd.heldBack,
          ...session.backups.forEntry,
        }, signal);
      case "clear-learners":
        return await this.#sweep.run(view, view.leaderId === member.id, signal);
      case "clear-removed":
        // A reset from an older backup brings their users back.
        if (this.#clearedRemoved || view.leaderId !== member.id) return;
        await clearRemovedClients(cluster, node.authority!, { signal, log: node.log });
        return void (this.#clearedRemoved = true);
    }
  }

  async #report(status: RoundPlan["status"]): Promise<void> {
    if (status?.state === "waiting") await this.session.node.report("waiting", status.why);
    if (status?.state !== "serving") return;
    this.#hasServed = true;
    await this.session.announce(status.why);
  }

  async #takeTurnFor(request: ChangeRequest, signal: AbortSignal): Promise<void> {
    const { session, member } = this;
    const { allowOutage, program } = request;
    const reason = program ? "node restart" : "new settings";
    const options = { reason, allowOutage, allowFailingClients: allowOutage, despiteNospace: allowOutage };
    const takeTurn = (): Promise<void> => takeOwnTurn(session.node, member!, options, signal);
    await (program ? prepareUpgrade(session, request, this.etcd, takeTurn, signal) : takeTurn());
  }
}
