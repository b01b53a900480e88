// Gathers the facts for the start rule, and performs its actions.
import { randomBytes } from "node:crypto";
import { derivedClusterId } from "../../../backup/restore/plan.ts";
import { measureRoom } from "../../../backup/store/reserve.ts";
import { Cluster } from "../../../cluster/cluster.ts";
import { type ListedView, membersUp, type MemberView } from "../../../cluster/view.ts";
import { QuorateError } from "../../../core/errors.ts";
import { type Member, memberLabel } from "../../../core/member.ts";
import { addMember } from "../../../members/add.ts";
import { removeMember } from "../../../members/remove.ts";
import { silentLogger } from "../../../sys/log.ts";
import { type KnownNode, possibleEndpoints } from "../../local/known-node.ts";
import type { LocalNode } from "../../local/local-node.ts";
import { describeBlockedPort } from "../../peers/firewall.ts";
import { greetBeforeStart, greetOthers, lookAtClusters } from "../../peers/survey.ts";
import { ephemeralAccess } from "../../pki/access.ts";
import { newAuthority } from "../../pki/authority.ts";
import { readFoundingCa } from "../../pki/signing-ca.ts";
import { type Authority, livingAuthorities } from "../../rules/authority.ts";
import { type StartAction, startActions } from "../../rules/start-actions.ts";
import {
  type Answering,
  decideStart,
  describeSkew,
  knownAuthorities,
  type ListedMember,
  type StartFacts,
  type StartStep,
} from "../../rules/start.ts";
import { peerUrlOf } from "../../settings/addresses.ts";
import { readNodeEntries } from "../../state/entries.ts";
import { nodeOperation, withTimeout } from "../session.ts";
import { endOwnTurn } from "./turn.ts";

const CHANGE_MS = 30_000;

const ANNOUNCEMENTS = {
  "start": ["starting", "etcd starts on its data"],
  "found": ["starting", "founding a cluster"],
  "join": ["joining", "as a learner"],
  "replace": ["joining", "replacing its own member"],
  "set-aside": ["joining", "with its data moved aside"],
  "heal": ["joining", "with its data moved aside"],
} as const;

/** The node ends with this, since no waiting would help. */
export class StartRefused extends QuorateError {}

export async function askStartRule(
  node: KnownNode,
  damage: string | undefined,
  signal: AbortSignal,
): Promise<{ decision: StartStep; facts: StartFacts }> {
  const facts = { ...await gatherFacts(node, signal), damage };
  return { decision: decideStart(facts), facts };
}

/** Gives etcd's flags for this start; or whether to ask again at once. */
export async function followStartRule(
  node: LocalNode,
  decision: StartStep,
  facts: StartFacts,
  signal: AbortSignal,
): Promise<string[] | "again" | "later"> {
  const { step, why } = decision;
  const actions = startActions(decision, facts, randomBytes(16).toString("hex"));
  if (step === "refuse") throw new StartRefused("refused", why);
  if (step === "stay-out-as-copy") return await performStart(node, actions, signal).then(() => "again");
  if (step === "wait" || step === "stay-out") {
    await performStart(node, actions, signal);
    await node.report(step === "wait" ? "waiting" : "out", why);
    return "later";
  }
  const skew = step === "start" && describeSkew(facts.others);
  if (skew) node.log.warn(skew);
  if (step === "start" && facts.state.mayRejoin) node.log.warn("--rejoin is dropped, since no cluster answers to join");
  const [state, words] = ANNOUNCEMENTS[step];
  await node.report(state, `${words}, since ${why}`);
  const flags = await performStart(node, actions, signal);
  if (decision.step === "replace") {
    await node.writer.noteRepair(
      "member",
      `the node has removed ${memberLabel(decision.member)}, and joins in its place`,
    );
  }
  return flags ?? "again";
}

async function gatherFacts(node: KnownNode, signal: AbortSignal): Promise<StartFacts> {
  const { store, state, authority, settings, settings: { name, address, peers, given } } = node;
  // In this order, a disk that is mounted meanwhile is never taken for an empty one.
  const absentDisk = await store.describeAbsentDisk(state);
  const data: StartFacts["data"] = await store.hasData() ? await store.dataOwner() ?? {} : undefined;
  const others = await (data ? greetBeforeStart : greetOthers)(node, signal);
  const looks = await lookAtClusters(node, livingAuthorities(knownAuthorities({ state, authority, others })), signal);
  const clusters = await Promise.all(
    looks.flatMap(({ authority, view }) => view ? describeCluster(node, authority, view, !data, signal) : []),
  );
  const unreached = data || clusters.length > 0 ? [] : node.heardOf;
  const trouble = await describeBlockedPort(unreached, { running: false }, signal) ??
    looks.map((look) => look.trouble ?? look.silence).find(Boolean);
  const told = looks.find((look) => look.localView?.clusterId === data?.clusterId)?.localView?.members;
  const { freeBytes } = await measureRoom(await Deno.realPath(store.pathOf("data")).catch(() => store.path));
  return {
    ...{ name, address, peerUrl: peerUrlOf(settings), peers, given, state, authority, clusters, others, trouble },
    ...{ data, absentDisk, freeBytes, nowMs: Date.now() },
    lastList: told?.map(listedMember) ?? node.members.map((member) => ({ ...member, answers: false })),
  };
}

function listedMember(member: MemberView): ListedMember {
  return { ...member, answers: member.client !== undefined, version: member.status?.version };
}

async function describeCluster(
  node: KnownNode,
  authority: Authority,
  view: ListedView,
  withLists: boolean,
  signal: AbortSignal,
): Promise<Answering> {
  const { clusterId } = view;
  const members = view.members.map(listedMember);
  const databaseBytes = Math.max(0, ...view.members.map(({ status }) => status?.dbSizeBytes ?? 0));
  if (!withLists) return { clusterId, members, databaseBytes, lists: [] };
  using cluster = new Cluster(await ephemeralAccess(node, authority, possibleEndpoints(node)), {
    signal,
    log: silentLogger,
  });
  const entries = await cluster.call((client) => readNodeEntries(client, view, signal));
  const lists = entries.filter(({ memberId, stalePeers }) => memberId && !stalePeers);
  return { clusterId, members, databaseBytes, lists };
}

/** Gives etcd's flags, if the actions end with its start. */
export async function performStart(
  node: LocalNode,
  actions: StartAction[],
  signal: AbortSignal,
): Promise<string[] | undefined> {
  for (const action of actions) {
    signal.throwIfAborted();
    switch (action.do) {
      case "save":
        await node.writer.apply(action.transition);
        break;
      case "adopt":
        await node.adopt(action.authority);
        break;
      case "set-data-aside":
        await node.writer.setDataAside();
        break;
      case "note-healing":
        await node.writer.noteRepair("data", `the node replaces its member, since ${action.why}`);
        break;
      case "delete-founding-data":
        await node.writer.deleteFoundingData();
        break;
      case "remove-member":
        await removeOwnMember(node, action.member, signal);
        break;
      case "found":
        return await found(node);
      case "join":
        return await addLearner(node, signal);
      case "start":
        // If the log goes in the next moment, etcd fails, and founds no cluster.
        return ["--initial-cluster-state=existing"];
    }
  }
}

async function found(node: LocalNode): Promise<string[]> {
  const { settings, settings: { name, given }, state: { phase } } = node;
  if (phase.name !== "founding") throw new Error("a founding is written down before it is begun");
  const peerUrls = [peerUrlOf(settings)];
  const clusterId = derivedClusterId([{ name, peerUrls }], phase.token);
  const resumed = node.authority?.clusterId === clusterId && !node.authority.given === !given
    ? node.authority
    : undefined;
  await node.rememberMembers([]);
  await node.adopt(
    resumed ?? await newAuthority(clusterId, { opened: false, given: given && true }, await readFoundingCa(node.store)),
  );
  return [
    `--initial-cluster=${name}=${peerUrls}`,
    `--initial-cluster-token=${phase.token}`,
    "--initial-cluster-state=new",
  ];
}

async function addLearner(node: LocalNode, parent: AbortSignal): Promise<string[]> {
  const { settings, settings: { name } } = node;
  using limit = withTimeout(parent, CHANGE_MS);
  using cluster = node.connect(limit.signal);
  const operation = await nodeOperation(node, cluster, "joining", limit.signal);
  const urls = membersUp(cluster.view).map(({ peerUrls }) => peerUrls[0]);
  const blocked = await describeBlockedPort(urls, { running: true }, limit.signal);
  if (blocked) throw new QuorateError("unavailable", `to join, but ${blocked}`);
  const request = { name, peerUrls: [peerUrlOf(settings)], voter: false, allowOutage: false, force: false };
  const { assignments } = await addMember(operation, { ...request, unattended: true });
  return [`--initial-cluster=${assignments.ETCD_INITIAL_CLUSTER}`, "--initial-cluster-state=existing"];
}

/** For a member whose etcd this node does not run at the moment. */
async function removeOwnMember(node: LocalNode, member: Member, parent: AbortSignal): Promise<void> {
  using limit = withTimeout(parent, CHANGE_MS);
  using cluster = node.connect(limit.signal);
  const operation = await nodeOperation(node, cluster, "joining", limit.signal);
  // A node that lost its data in its own turn would otherwise wait for itself.
  await endOwnTurn(cluster, member, limit.signal);
  const liveRemedy = "another machine may be running in this node's place";
  await removeMember(operation, member, { command: "node", live: false, liveRemedy, force: false, noForceFlag: true });
}
