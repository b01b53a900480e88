// Compares this member's data with the other voters', by etcd's hashes.
import type { Cluster } from "../../../cluster/cluster.ts";
import type { ListedView, MemberView } from "../../../cluster/view.ts";
import { TakeOut } from "../../../coordination/take-out.ts";
import { messageOf } from "../../../core/errors.ts";
import { memberLabel } from "../../../core/member.ts";
import { voterCount } from "../../../core/quorum.ts";
import { EtcdError } from "../../../etcd/errors.ts";
import { range } from "../../../etcd/kv.ts";
import { type DataHash, hashData, hashStalls } from "../../../etcd/maintenance.ts";
import { HEALTH_KEY } from "../../../etcd/status.ts";
import { rateLimited } from "../../../sys/log.ts";
import { backoffMs } from "../../../sys/retry.ts";
import { sleep, sleepUnlessAborted } from "../../../sys/time.ts";
import type { LocalNode } from "../../local/local-node.ts";
import { judgeVote, PROOFS_OF_DAMAGE, type Vote } from "../../rules/damage.ts";
import { transitions } from "../../rules/state.ts";
import { nodeOperation, ROUND_MS, withTimeout } from "../session.ts";
import { takeOwnTurn } from "./turn.ts";

const COMPARE_EVERY_MS = 86_400_000;
const VOTE_MS = 600_000;
const MAX_RETRY_MS = 3600_000;
/** The first pauses of the backoff are too short to be of use. */
const BACKOFF_STEPS = 8;

export interface VoteResult {
  verdict: ReturnType<typeof judgeVote>;
  why: string;
}

type Hasher = (member: MemberView, revision: number) => Promise<DataHash>;

export function markOutvoted({ writer }: LocalNode, why: string): Promise<void> {
  return writer.applyAnyway(transitions.markUnfit({ kind: "outvoted", why }));
}

/** For a member that has not started. etcd's initial check has just made the others hash, with no turn either. */
export async function voteOnHash(node: LocalNode, hash: DataHash, parent: AbortSignal): Promise<VoteResult> {
  using limit = withTimeout(parent, VOTE_MS);
  const { signal } = limit;
  using cluster = node.connect(signal);
  const own = { ...hash, id: (await node.store.dataOwner())!.memberId };
  return await collect(
    await cluster.openList(),
    own,
    ({ client }, at) => hashData(client!, at, { signal, timeoutMs: 0 }),
  );
}

/** Daily, and after a start whose initial check has proved nothing. It never rejects. */
export async function keepComparingData(node: LocalNode, signal: AbortSignal): Promise<void> {
  const sparingly = rateLimited(node.log, 1, MAX_RETRY_MS);
  for (let tries = 0; await sleepUnlessAborted(tries > 0 ? retryMs(tries) : ROUND_MS, signal);) {
    const due = performance.now() - (node.dataComparedAt ?? -Infinity) > COMPARE_EVERY_MS;
    // Fewer than three voters have no majority against one.
    if (!due || !node.available || voterCount(node.members) < 3) continue;
    const { verdict, why } = await voteTwice(node, signal)
      .catch((error): VoteResult => ({ verdict: "open", why: `the data could not be compared: ${messageOf(error)}` }));
    tries = verdict === "sound" || verdict === "outvoted" ? 0 : tries + 1;
    if (tries === 0) node.dataComparedAt = performance.now();
    if (verdict === "split") sparingly.error(why);
    else node.log.debug(why);
  }
}

function retryMs(tries: number): number {
  return backoffMs(BACKOFF_STEPS + tries, Math.random(), MAX_RETRY_MS);
}

/** A compaction that is under way can disturb one comparison. */
async function voteTwice(node: LocalNode, parent: AbortSignal): Promise<VoteResult> {
  using limit = withTimeout(parent, VOTE_MS);
  const { signal } = limit;
  using cluster = node.connect(signal);
  const id = (await node.store.dataOwner())!.memberId;
  for (let votes = 1;; votes++, await sleep(ROUND_MS, signal)) {
    const view = await cluster.open();
    const member = view.members.find((each) => each.id === id)!;
    const hashOf: Hasher = (each, revision) => hashInTurn(node, cluster, each, revision);
    const result = await collect(view, { ...await hashOf(member, 0), id }, hashOf);
    if (result.verdict !== "outvoted") return result;
    if (votes < PROOFS_OF_DAMAGE) continue;
    // Another member may have been promised its stop. The node ends this turn as it replaces its member.
    node.log.error(`${result.why}, so the node stops it in its turn`);
    const turn = { reason: "its data is damaged", allowOutage: false, allowFailingClients: true, despiteNospace: true };
    await takeOwnTurn(node, member, turn, signal);
    if ((await node.store.dataOwner())?.memberId === id) await markOutvoted(node, result.why);
    return result;
  }
}

/** It asks no more voters than the verdict needs, and the leader last. */
async function collect({ members, leaderId }: ListedView, own: Vote["own"], hashOf: Hasher): Promise<VoteResult> {
  const vote: Vote = { own, others: [], voters: voterCount(members), leaderId };
  const asked = members.filter(({ id, learner, client, direct }) => id !== own.id && !learner && client && direct)
    .sort((a, b) => +(a.id === leaderId) - +(b.id === leaderId));
  for (const member of asked) {
    if (["sound", "outvoted"].includes(judgeVote(vote))) break;
    const hash = await hashOf(member, own.revision).catch((error) =>
      error instanceof EtcdError ? undefined : Promise.reject(error)
    );
    if (hash) vote.others.push({ ...hash, id: member.id });
  }
  const verdict = judgeVote(vote);
  const differing = asked.filter(({ id }) => vote.others.some((other) => other.id === id && other.hash !== own.hash));
  const differs = `at revision ${own.revision} this member's data differs from that of ${
    differing.map(memberLabel).join(", ")
  }`;
  const words = {
    sound: "a majority has the same data as this member",
    outvoted: differs,
    split: `${differs}, and no majority agrees; bring back every voter, and see "quorate doctor --hash"`,
    open: "too few voters gave a hash of the same revisions to say whose data is right",
  };
  return { verdict, why: words[verdict] };
}

/** Revision 0 is the latest. */
async function hashInTurn(node: LocalNode, cluster: Cluster, member: MemberView, revision: number): Promise<DataHash> {
  const { signal } = cluster;
  const { id, client } = member;
  await using held = new AsyncDisposableStack();
  if (hashStalls(member)) {
    const operation = await nodeOperation(node, cluster, undefined, signal);
    // It stalls the member as a defragmentation does.
    const claim = { member, operation: "defrag", reason: "a comparison of the members' data" };
    const intent = { act: "defrag", id, allowPause: false, unattended: true, force: false, noForceFlag: true } as const;
    const takeOut = held.use(new TakeOut(operation, claim, { ...intent, allowFailingClients: true }));
    await operation.repeat((view) => takeOut.advance(view));
  }
  // After this read, the member has that revision.
  const { header } = await range(client!, { key: HEALTH_KEY }, { signal });
  return await hashData(client!, revision || header.revision, { signal, timeoutMs: 0 });
}
