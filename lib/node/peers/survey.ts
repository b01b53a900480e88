// What a node can learn of the others before its own etcd runs.
import { Cluster } from "../../cluster/cluster.ts";
import type { ListedView } from "../../cluster/view.ts";
import { hostIn } from "../../core/endpoint.ts";
import { messageOf } from "../../core/errors.ts";
import { silentLogger } from "../../sys/log.ts";
import { type LocalNode, passingAccess } from "../state/local-node.ts";
import type { Neighbour } from "../member/start-rule.ts";
import { type Authority, livingAuthorities, openAuthority } from "../pki/authority.ts";
import { greetNode } from "./supervisor.ts";

export interface Greetings {
  /** The other peers, and the members that are not among them. */
  others: (Neighbour & { state?: string; clusterId?: string })[];
  /** This node's own too. */
  authorities: Authority[];
}

export async function greetOthers(node: LocalNode, signal: AbortSignal): Promise<Greetings> {
  const { peers, address, role } = node.settings;
  const members = node.memory.members.flatMap(({ peerUrls }) => peerUrls.flatMap((url) => hostIn(url) ?? []));
  const addresses = [...new Set([...peers, ...members])].filter((other) => role === "proxy" || other !== address);
  const authorities = node.authority && node.memory.founding === undefined ? [node.authority] : [];
  const heardOf: string[] = [];
  const others = await Promise.all(addresses.map(async (other) => {
    try {
      const { authority: sealed, peers, been, state, timeMs, endpoints } = await greetNode(node, other, signal);
      const authority = sealed === undefined ? undefined : openAuthority(sealed, node.token, `the answer of ${other}`);
      if (authority) {
        authorities.push(authority);
        heardOf.push(...endpoints);
      }
      return {
        address: other,
        said: { peers, been, aheadMs: timeMs - Date.now() },
        state,
        clusterId: authority?.clusterId,
      };
    } catch (error) {
      signal.throwIfAborted();
      return { address: other, problem: messageOf(error) };
    }
  }));
  if (heardOf.length > 0) node.heardOf = [...new Set(heardOf)];
  return { others, authorities };
}

/** The clusters among these that answer through a quorum. */
export async function findClusters(
  node: LocalNode,
  authorities: Authority[],
  signal: AbortSignal,
): Promise<{ authority: Authority; view: ListedView }[]> {
  const found = await Promise.all(authorities.map(async (authority) => {
    using cluster = new Cluster(await passingAccess(authority, node.farEndpoints), { signal, log: silentLogger });
    const view = await cluster.look();
    return view.quorum && !view.rivals ? [{ authority, view: { ...view, clusterId: authority.clusterId } }] : [];
  }));
  return found.flat();
}

/** A later state of the node's own authority, or that of the cluster which has succeeded its own. */
export function newerAuthority(own: Authority, known: Authority[]): Authority | undefined {
  return livingAuthorities(known).find(({ clusterId, generation, succeeds }) =>
    clusterId === own.clusterId ? generation > own.generation : succeeds.includes(own.clusterId)
  );
}
