// Looks after the member for as long as one etcd process runs.
import { type Cluster, ELECTION_MS } from "../../cluster/cluster.ts";
import type { ListedView, MemberView } from "../../cluster/view.ts";
import { shareUrl } from "../../core/endpoint.ts";
import { messageOf } from "../../core/errors.ts";
import { type Member, memberLabel } from "../../core/member.ts";
import { readWalOwner } from "../../etcd/wal.ts";
import { promoteMember } from "../../members/promote.ts";
import { updateMember } from "../../members/update.ts";
import { type Logger, rateLimited } from "../../sys/log.ts";
import { trustedCas } from "../pki/authority.ts";
import type { NodeRequest } from "../state/records.ts";
import { answerRequest, pendingRequest, restUnlessAsked, whileWanted } from "../state/requests.ts";
import { attempt, nodeOperation, restartOnFlags, type Session } from "../session.ts";
import { peerUrlAt } from "../state/settings.ts";
import { greetOthers, newerAuthority } from "../peers/survey.ts";
import { beginTrial, concludeTrial } from "../upgrade/trial.ts";
import { AuthorityKeeper, BUSY_ROUND_MS, publishEntry, rememberMembers, ROUND_MS } from "../roles/upkeep.ts";
import { LearnerSweep } from "./learners.ts";
import { describeSkew, SPLIT_REMEDY } from "./start-rule.ts";
import { endOwnTurn, takeOwnTurn } from "./turn.ts";

const STEP_MS = 30_000;
const GREET_EVERY_MS = 30_000;
const GREET_WITHOUT_QUORUM_MS = 3000;
const WARN_EVERY_MS = 60_000;

export interface Started {
  program: string;
  version: string;
}

export class MemberWatch {
  /** As last seen through a quorum. */
  member?: MemberView;
  #settled = false;
  #upAt = -Infinity;
  #memberId?: string;
  #ready = false;
  #rival?: string;
  #greetedAt = performance.now();
  /** etcd reads its CAs only as it starts. */
  readonly #trusted: string;
  readonly #keeper: AuthorityKeeper;
  readonly #sweep: LearnerSweep;
  readonly #log: Logger;

  constructor(readonly session: Session, readonly cluster: Cluster, readonly started: Started) {
    const { node } = session;
    this.#trusted = trustedCas(node.authority!).join("");
    this.#keeper = new AuthorityKeeper(node, cluster);
    this.#sweep = new LearnerSweep(node, cluster);
    this.#log = rateLimited(node.log, 1, WARN_EVERY_MS);
  }

  /** Returns when etcd is to be stopped, or when the signal aborts. */
  async run(signal: AbortSignal): Promise<void> {
    const { node } = this.session;
    const startedAt = performance.now();
    const pauseMs = (): number => this.#ready || performance.now() - startedAt > STEP_MS ? ROUND_MS : BUSY_ROUND_MS;
    while (await restUnlessAsked(node.folder, pauseMs(), signal)) {
      try {
        if (await this.#round(signal) === "stop") return;
      } catch (error) {
        if (!signal.aborted) this.#log.warn(`the node will try again: ${messageOf(error)}`);
      }
    }
  }

  async #round(life: AbortSignal): Promise<"stop" | void> {
    const { cluster, session: { node } } = this;
    using limit = attempt(life, STEP_MS);
    const { signal } = limit;
    this.#memberId ??= (await readWalOwner(node.folder.walDir))?.memberId;
    const seen = await cluster.openList({ signal }).catch(() => void life.throwIfAborted());
    const view = seen?.quorum ? seen : undefined;
    const member = this.member = view?.members.find(({ id }) => id === this.#memberId);
    if (member?.up) this.#upAt = performance.now();
    const request = node.memory.trial ? undefined : await pendingRequest(node.folder);
    // New settings may be the cure for a member that stays down. One that is down for an election still needs its turn.
    const mayObey = member?.up ? this.#settled : request?.flags && performance.now() - this.#upAt > 2 * ELECTION_MS;
    if (request && mayObey) return await this.#obey(request, life);
    if (await this.#isSucceeded(view !== undefined, signal)) return "stop";
    if (!view || this.#memberId === undefined) {
      const down = seen?.members.filter(({ client, learner }) => !client && !learner).map(memberLabel).join(", ");
      return await node.report("waiting", down ? `for a quorum; no answer from ${down}` : "for etcd to find a quorum");
    }
    if (!member) return "stop";
    await rememberMembers(node, view);
    if (member.learner) {
      await promoteMember(await nodeOperation(node, cluster, "joining", signal), member.id, {
        force: false,
        awaitUp: true,
      });
      return;
    }
    if (node.memory.joining) await node.remember({ joining: undefined });
    if (!member.up) return await node.report("waiting", `for its own member: ${member.problem}`);
    if (!this.#settled) await this.#settle(view, member, signal);
    let next: "stop" | void = undefined;
    try {
      return next = await this.#keepUp(view, member, signal);
    } finally {
      if (next !== "stop" && !life.aborted) await this.#announce(member);
    }
  }

  /** What is due once after each start. */
  async #settle(view: ListedView, member: Member, signal: AbortSignal): Promise<void> {
    const { session: { node }, cluster } = this;
    const peerUrls = [peerUrlAt(node.settings.address)];
    if (!shareUrl(member.peerUrls, peerUrls)) {
      await updateMember(await nodeOperation(node, cluster, "waiting", signal), member, { peerUrls, force: true });
    }
    if (node.memory.founding !== undefined) {
      await this.#keeper.sync(view, signal);
      await this.#publish(member, signal);
    }
    await node.remember({ founding: undefined, etcdVersion: this.started.version });
    await concludeTrial(node, cluster, this.started, () => endOwnTurn(cluster, member, signal));
    this.#settled = true;
  }

  async #keepUp(view: ListedView, member: Member, signal: AbortSignal): Promise<"stop" | void> {
    const { node } = this.session;
    await this.#keeper.sync(view, signal);
    if (trustedCas(node.authority!).join("") !== this.#trusted) {
      const allowOutage = node.authority!.outageAccepted === true;
      await takeOwnTurn(node, member, { reason: "a change of the CA", allowOutage, allowFailingClients: true }, signal);
      await node.report("waiting", "for etcd to stop, for a change of the CA");
      return "stop";
    }
    await this.#publish(member, signal);
    await this.#sweep.run(view, view.leaderId === member.id, signal);
  }

  #publish({ id }: Member, signal: AbortSignal): Promise<void> {
    const { node } = this.session;
    return publishEntry(node, this.cluster, {
      memberId: id,
      generation: node.authority!.generation,
      rival: this.#rival,
      ...this.session.backups.problems,
    }, signal);
  }

  async #announce(member: Member): Promise<void> {
    const { session, session: { node } } = this;
    if (!node.mayServe) {
      return await node.report("waiting", "for a majority of --peers to join, before it serves clients");
    }
    await session.serveClients();
    this.#ready = true;
    await node.report("serving", `as ${memberLabel(member)} of cluster ${node.authority!.clusterId}`);
  }

  /** A successor keeps this member from running, unless it is part of a quorum: then both sides only report it. */
  async #isSucceeded(quorum: boolean, signal: AbortSignal): Promise<boolean> {
    if (performance.now() - this.#greetedAt < (quorum ? GREET_EVERY_MS : GREET_WITHOUT_QUORUM_MS)) return false;
    const { node } = this.session;
    const { others, authorities } = await greetOthers(node, signal);
    this.#greetedAt = performance.now();
    const own = node.authority!;
    const skew = describeSkew(others);
    if (skew) this.#log.warn(skew);
    const newer = node.memory.founding === undefined ? newerAuthority(own, authorities) : undefined;
    if (newer && !quorum) {
      await node.adopt(newer);
      // Any other change of the CAs waits for its turn, since this member may be what brings the quorum back.
      const cutOff = newer.clusterId !== own.clusterId || !this.#trusted.includes(newer.ca.cert);
      if (cutOff) await node.report("waiting", "for etcd to stop, since its peers have a newer cluster or CA");
      return cutOff;
    }
    const rival = others.find(({ clusterId, state }) => state === "serving" && clusterId !== own.clusterId);
    this.#rival = rival && `${rival.address} serves cluster ${rival.clusterId}`;
    if (rival && quorum) {
      this.#log.error(`there are two clusters: ${this.#rival}, and this node ${own.clusterId}; ${SPLIT_REMEDY}`);
    }
    return false;
  }

  async #obey(request: NodeRequest, life: AbortSignal): Promise<"stop" | void> {
    const { session, session: { node }, member } = this;
    using wanted = whileWanted(node.folder, request, life);
    const options = {
      reason: request.flags ? "new settings" : "node restart",
      allowFailingClients: request.allowOutage,
      despiteNospace: request.allowOutage,
      ...request,
    };
    const takeTurn = async (): Promise<void> =>
      void (member?.up && await takeOwnTurn(node, member, options, wanted.signal));
    try {
      if (request.flags) await takeTurn().then(() => restartOnFlags(session, request));
      else await beginTrial(session, request, { started: this.started, takeTurn, signal: wanted.signal });
      return request.flags ? undefined : "stop";
    } catch (error) {
      life.throwIfAborted();
      // The next round gives the turn back.
      this.#settled = false;
      await answerRequest(node.folder, request.id, error);
    }
  }
}
