// What a node can learn of the others, with or without an etcd of its own.
import { Cluster } from "../../cluster/cluster.ts";
import type { LookOptions } from "../../cluster/look.ts";
import { type ListedView, OtherCluster } from "../../cluster/view.ts";
import { hostIn } from "../../core/endpoint.ts";
import { isKind, messageOf } from "../../core/errors.ts";
import { memberLabel } from "../../core/member.ts";
import { silentLogger } from "../../sys/log.ts";
import { type KnownNode, possibleEndpoints } from "../local/known-node.ts";
import { ephemeralAccess } from "../pki/access.ts";
import { openAuthority } from "../pki/authority.ts";
import type { Authority } from "../rules/authority.ts";
import type { Neighbour } from "../rules/start.ts";
import { describeBlockedPort } from "./firewall.ts";
import { greetNode, HELLO_MS } from "./supervisor.ts";

const LAST_HELLO_MS = 8000;

/** etcd admits whom the node last knew of, so peers that are only slow must get to tell of a client's removal. */
export async function greetBeforeStart(node: KnownNode, signal: AbortSignal): Promise<Neighbour[]> {
  const startedAt = performance.now();
  const others = await greetOthers(node, signal);
  const mayBeSlow = !others.some(({ said }) => said) && performance.now() - startedAt >= HELLO_MS;
  return mayBeSlow ? await greetOthers(node, signal, LAST_HELLO_MS) : others;
}

/** The other peers, and the members that are not among them. */
export async function greetOthers(
  node: KnownNode,
  signal: AbortSignal,
  patienceMs?: number,
): Promise<Neighbour[]> {
  const { peers, address, role } = node.settings;
  const members = node.members.flatMap(({ peerUrls }) => peerUrls.flatMap((url) => hostIn(url) ?? []));
  const addresses = [...new Set([...peers, ...members])].filter((other) => role === "proxy" || other !== address);
  const heardOf: string[] = [];
  const others = await Promise.all(addresses.map(async (other): Promise<Neighbour> => {
    try {
      const hello = await greetNode(node, other, signal, patienceMs);
      const { authority: sealed, name, peers, been, state, timeMs, endpoints } = hello;
      const authority = sealed === undefined
        ? undefined
        : openAuthority(sealed, node.token, `the answer of ${other}`, node.nextToken);
      if (authority) heardOf.push(...endpoints);
      return {
        address: other,
        said: { name, peers, hasEverJoined: been, aheadMs: timeMs - Date.now(), state, authority },
      };
    } catch (error) {
      signal.throwIfAborted();
      return { address: other, problem: messageOf(error) };
    }
  }));
  if (heardOf.length > 0) node.heardOf = [...new Set(heardOf)];
  return others;
}

export interface CheckedLook {
  /** It has passed the identity checks, and has a quorum. */
  view?: ListedView;
  /** One member's own list, where there is no quorum. */
  localView?: ListedView;
  /** A split, or a certificate that is refused: what no waiting will mend. */
  trouble?: string;
  split?: boolean;
  /** Why no member gave a list, such as handshakes that break off. */
  silence?: string;
}

/** The node's only way to look at a cluster. It fails only when the signal aborts. */
export async function lookChecked(cluster: Cluster, options: Partial<LookOptions> = {}): Promise<CheckedLook> {
  try {
    const seen = await cluster.openList(options);
    if (seen.quorum) return { view: seen };
    const refused = seen.members.find(({ error }) => error?.kind === "denied");
    return {
      localView: seen,
      trouble: refused && `${memberLabel(refused)} cannot be asked: ${refused.error!.message}`,
    };
  } catch (error) {
    (options.signal ?? cluster.signal).throwIfAborted();
    const split = isKind(error, "refused") && !(error instanceof OtherCluster);
    return split || isKind(error, "denied") ? { split, trouble: messageOf(error) } : { silence: messageOf(error) };
  }
}

/** Silence is no news while etcd is `starting`. */
export function describeNoQuorum({ localView, trouble, silence }: CheckedLook, starting: boolean): string | undefined {
  if (trouble || (silence && !starting)) return `for a quorum, but ${trouble ?? silence}`;
  const down = localView?.members.filter(({ client, learner }) => !client && !learner) ?? [];
  if (down.length === 0) return undefined;
  return `for a quorum; no answer from ${
    down.map((member) => `${memberLabel(member)} (${member.problem})`).join(", ")
  }`;
}

/** For voters that all answer, and have no quorum all the same. */
export async function describeNoElection({ localView }: CheckedLook, signal: AbortSignal): Promise<string | undefined> {
  const urls = localView?.members.filter(({ client }) => client).map(({ peerUrls }) => peerUrls[0]);
  const blocked = await describeBlockedPort(urls ?? [], { running: true }, signal);
  return blocked && `for a quorum, but ${blocked}`;
}

/** One look at each of these clusters. */
export function lookAtClusters(
  node: KnownNode,
  authorities: Authority[],
  signal: AbortSignal,
): Promise<(CheckedLook & { authority: Authority })[]> {
  return Promise.all(authorities.map(async (authority) => {
    const access = await ephemeralAccess(node, authority, possibleEndpoints(node));
    using cluster = new Cluster(access, { signal, log: silentLogger });
    return { ...await lookChecked(cluster), authority };
  }));
}
