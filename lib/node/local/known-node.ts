// A node as its folder and its settings describe it, for the node itself and for a reset.
import { hostIn, isUnspecified } from "../../core/endpoint.ts";
import { isKind, messageOf } from "../../core/errors.ts";
import { clientEndpoints, type Member } from "../../core/member.ts";
import type { Access } from "../../discovery/access.ts";
import { dialable } from "../../discovery/presets/layout.ts";
import type { Logger } from "../../sys/log.ts";
import { findOwnAuthority, requireNodeToken } from "../pki/access.ts";
import type { LeafWish } from "../pki/leaves.ts";
import type { Authority } from "../rules/authority.ts";
import type { Configuration, SavedState } from "../rules/state.ts";
import { endpointOn } from "../settings/addresses.ts";
import type { NodeSettings } from "../settings/settings.ts";
import type { NodeStore } from "../state/store.ts";

export interface KnownNode {
  readonly store: NodeStore;
  readonly settings: NodeSettings;
  /** What it runs on, which may be on trial. */
  readonly configuration: Configuration;
  readonly token: string;
  /** From `token rotate`, until the node has changed to it. */
  readonly nextToken?: string;
  readonly state: SavedState;
  readonly authority?: Authority;
  /** The last list that came through a quorum. */
  readonly members: Member[];
  /** Where other supervisors have said that the members are. */
  heardOf: string[];
}

/** With `warnOfDamage` it goes on without a CA that it cannot open, since a reset may find another copy. */
export async function readKnownNode(
  store: NodeStore,
  settings: NodeSettings,
  configuration: Configuration,
  warnOfDamage?: Logger,
): Promise<KnownNode & { sealed?: string }> {
  const token = requireNodeToken(store, configuration.secrets.token);
  const found = await findOwnAuthority(store, token).catch((error) => {
    if (!warnOfDamage || !isKind(error, "usage", "denied")) throw error;
    warnOfDamage.warn(`this node's own copy of the CA cannot be used: ${messageOf(error)}`);
    return {};
  });
  const [state, members] = [await store.readState(), await store.readMembers()];
  const fixed = { store, settings, configuration, token, nextToken: await store.readNextToken() };
  return { ...fixed, state, ...found, members, heardOf: [] };
}

/** Those that its certificates cover. A client of any peer's proxy may reach this member. */
export function certificateHosts(settings: NodeSettings): string[] {
  const { address, bindIp, name, peers, client, clientListens, sans } = settings;
  const ofClients = [client, ...clientListens].map(({ url }) => hostIn(url)!);
  const dnsName = /^[a-z\d][a-z\d.-]*$/i.test(name) ? [name.toLowerCase()] : [];
  const all = [address, bindIp, ...dnsName, ...peers, "localhost", "127.0.0.1", "::1", ...ofClients, ...sans];
  return [...new Set(all)].filter((host) => !isUnspecified(host));
}

export function certificateWish(settings: NodeSettings): LeafWish {
  const hosts = settings.role === "proxy" ? undefined : certificateHosts(settings);
  return { hosts, lifetimeMs: settings.certLifetimeMs };
}

/** A guess, for a node that knows no members. Where clients have a network of their own, only supervisors can tell. */
function peerEndpoints({ role, peers, address, client, clientPort }: NodeSettings): Access["endpoints"] {
  if (role !== "proxy" && hostIn(client.url) !== address) return [client];
  return peers.map((peer) => endpointOn(peer, clientPort));
}

/** The voters that are known, or else the peers. */
export function voterEndpoints({ settings, members }: KnownNode): Access["endpoints"] {
  if (settings.role === "kine") return [settings.client];
  const known = members.filter(({ learner }) => !learner).flatMap(clientEndpoints);
  return known.length > 0 ? known : peerEndpoints(settings);
}

/** Every place where a member may be. */
export function possibleEndpoints(node: KnownNode): Access["endpoints"] {
  const others = node.settings.role === "kine"
    ? []
    : [...peerEndpoints(node.settings), ...dialable(node.heardOf.join())];
  return [...voterEndpoints(node), ...others];
}
