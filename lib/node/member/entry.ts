// Gathers the facts for the start rule, and takes the steps that make a member ready to start.
import { randomBytes } from "node:crypto";
import { derivedClusterId } from "../../backup/restore/plan.ts";
import { Cluster } from "../../cluster/cluster.ts";
import type { ListedView } from "../../cluster/view.ts";
import { QuorateError } from "../../core/errors.ts";
import type { Member } from "../../core/member.ts";
import { quote } from "../../core/text.ts";
import { readWalOwner } from "../../etcd/wal.ts";
import { addMember } from "../../members/add.ts";
import { removeMember } from "../../members/remove.ts";
import { silentLogger } from "../../sys/log.ts";
import { type LocalNode, passingAccess } from "../state/local-node.ts";
import { type Authority, livingAuthorities, newCa } from "../pki/authority.ts";
import { readNodeEntries } from "../state/records.ts";
import { attempt, nodeOperation } from "../session.ts";
import { peerUrlAt } from "../state/settings.ts";
import { findClusters, type Greetings, greetOthers, newerAuthority } from "../peers/survey.ts";
import { type Answering, decideStart, describeSkew, type StartStep } from "./start-rule.ts";
import { endOwnTurn } from "./turn.ts";

const CHANGE_MS = 30_000;

/** etcd's flags for this start; or whether to decide again at once. */
export type Entrance = { bootstrap: string[] } | "again" | "later";

export async function prepareEntrance(node: LocalNode, signal: AbortSignal): Promise<Entrance> {
  const { folder } = node;
  const { plan, authorities, dataOf } = await decide(node, signal);
  const authorityOf = (id: string | undefined): Authority | undefined =>
    livingAuthorities(authorities).find(({ clusterId }) => clusterId === id);
  switch (plan.step) {
    case "refuse":
      throw new QuorateError("refused", plan.why);
    case "wait":
    case "stay-out": {
      const newer = node.authority && node.memory.founding === undefined && newerAuthority(node.authority, authorities);
      if (newer) await node.adopt(newer);
      await node.report(plan.step === "wait" ? "waiting" : "out", plan.why);
      return "later";
    }
    case "set-aside":
      await node.report("joining", plan.why);
      await setAside(node);
      await folder.setOrder("rejoin", false);
      return "again";
    case "start": {
      const authority = dataOf === undefined ? node.authority : authorityOf(dataOf);
      if (!authority) {
        await node.report("waiting", `for a peer that has the CA of cluster ${dataOf}, which this node's folder lacks`);
        return "later";
      }
      if (await folder.ordered("rejoin")) node.log.warn("--rejoin is dropped, since no other cluster answers to join");
      await node.adopt(authority);
      return await starting(node, `restarting, since ${plan.why}`, []);
    }
    case "found":
      return await starting(node, `founding a cluster, since ${plan.why}`, await beginFounding(node));
    case "replace":
      await node.report("joining", `replacing its own member, since ${plan.why}`);
      await beginJoin(node, authorityOf(plan.clusterId)!);
      await removeOwnMember(node, plan.member, signal);
      return "again";
    case "join":
      await node.report("joining", `as a learner, since ${plan.why}`);
      await beginJoin(node, authorityOf(plan.clusterId)!);
      return await starting(node, "starting its learner", await addLearner(node, signal));
  }
}

async function decide(
  node: LocalNode,
  signal: AbortSignal,
): Promise<{ plan: StartStep; authorities: Authority[]; dataOf?: string }> {
  const { folder, settings: { name, address, peers } } = node;
  const data = await folder.hasData() ? await readWalOwner(folder.walDir) ?? { clusterId: undefined } : undefined;
  const { others, authorities } = await greetOthers(node, signal);
  const clusters = await findClusters(node, livingAuthorities(authorities), signal);
  const skew = data && describeSkew(others);
  if (skew) node.log.warn(skew);
  const [found, rejoin, left] = await Promise.all(
    (["found", "rejoin", "left"] as const).map((order) => folder.ordered(order)),
  );
  const plan = decideStart({
    name,
    address,
    peerUrl: peerUrlAt(address),
    peers,
    data,
    been: node.memory.been,
    founding: node.memory.founding !== undefined,
    joining: node.memory.joining === true,
    orders: { found, rejoin, left },
    succeeded: [...authorities.flatMap(({ succeeds }) => succeeds), ...yieldsToTwin(node, { others, authorities })],
    clusters: await Promise.all(clusters.map((cluster) => describeCluster(node, cluster, data === undefined, signal))),
    others,
  });
  return { plan, authorities, dataOf: data?.clusterId };
}

/** Gives its own cluster's ID if a peer was reset from the same cluster too, and only that one is to start. */
function yieldsToTwin({ authority: own, memory }: LocalNode, { others, authorities }: Greetings): string[] {
  if (!own || !memory.reset || memory.etcdVersion !== undefined) return [];
  const twins = authorities.filter(({ clusterId, succeeds }) =>
    clusterId !== own.clusterId && succeeds.length > 0 && succeeds.at(-1) === own.succeeds.at(-1)
  );
  const serves = (id: string): boolean =>
    others.some(({ clusterId, state }) => clusterId === id && state === "serving");
  const goesFirst = (id: string): boolean =>
    id < own.clusterId && others.some(({ clusterId, state }) => clusterId === id && state !== "out");
  return twins.some(({ clusterId }) => serves(clusterId) || goesFirst(clusterId)) ? [own.clusterId] : [];
}

async function describeCluster(
  node: LocalNode,
  { authority, view }: { authority: Authority; view: ListedView },
  withLists: boolean,
  signal: AbortSignal,
): Promise<Answering> {
  const members = view.members.map((member) => ({ ...member, answers: member.client !== undefined }));
  if (!withLists) return { clusterId: view.clusterId, members, lists: [] };
  using cluster = new Cluster(await passingAccess(authority, node.farEndpoints), { signal, log: silentLogger });
  const entries = await cluster.call((client) => readNodeEntries(client, view, signal));
  return {
    clusterId: view.clusterId,
    members,
    lists: entries.filter(({ memberId, stalePeers }) => memberId && !stalePeers),
  };
}

async function starting(node: LocalNode, why: string, bootstrap: string[]): Promise<Entrance> {
  for (const order of ["found", "rejoin"] as const) await node.folder.setOrder(order, false);
  await node.report("starting", why);
  return { bootstrap };
}

export async function setAside(node: LocalNode): Promise<void> {
  await node.remember({ been: true, etcdVersion: undefined, trial: undefined });
  const place = await node.folder.setDataAside();
  if (place) node.log.warn(`moved the data aside, to ${quote(place)}`);
}

async function beginFounding(node: LocalNode): Promise<string[]> {
  const { name, address } = node.settings;
  const peerUrls = [peerUrlAt(address)];
  // etcd cannot restart on a log that was cut off before its first entries.
  if (node.memory.founding !== undefined) await node.folder.remove("etcd");
  else await setAside(node);
  const token = node.memory.founding ?? randomBytes(16).toString("hex");
  await node.remember({ been: true, founding: token, joining: undefined, members: [], reset: undefined });
  const clusterId = derivedClusterId([{ name, peerUrls }], token);
  const resumed = node.authority?.clusterId === clusterId ? node.authority : undefined;
  await node.adopt(resumed ?? { clusterId, succeeds: [], generation: 1, opened: false, ca: await newCa() });
  return [`--initial-cluster=${name}=${peerUrls}`, `--initial-cluster-token=${token}`, "--initial-cluster-state=new"];
}

async function beginJoin(node: LocalNode, authority: Authority): Promise<void> {
  await setAside(node);
  await node.adopt(authority);
  await node.remember({ founding: undefined, joining: true });
}

async function addLearner(node: LocalNode, parent: AbortSignal): Promise<string[]> {
  const { name, address } = node.settings;
  using limit = attempt(parent, CHANGE_MS);
  using cluster = node.connect(limit.signal);
  const operation = await nodeOperation(node, cluster, "joining", limit.signal);
  const request = { name, peerUrls: [peerUrlAt(address)], voter: false, allowOutage: false, force: false };
  const { assignments } = await addMember(operation, request);
  return [`--initial-cluster=${assignments.ETCD_INITIAL_CLUSTER}`, "--initial-cluster-state=existing"];
}

/** For a member whose etcd this node does not run at the moment. */
export async function removeOwnMember(node: LocalNode, member: Member, parent: AbortSignal): Promise<void> {
  using limit = attempt(parent, CHANGE_MS);
  using cluster = node.connect(limit.signal);
  const operation = await nodeOperation(node, cluster, "joining", limit.signal);
  // A node that lost its data in its own turn would otherwise wait for itself.
  await endOwnTurn(cluster, member, limit.signal);
  const liveRemedy = "another machine may be running in this node's place";
  await removeMember(operation, member, { command: "node", live: false, liveRemedy, force: false, noForceFlag: true });
}
