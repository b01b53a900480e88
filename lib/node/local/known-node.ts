// A node as its folder and its settings describe it, for the node itself and for a reset.
import { isKind, messageOf } from "../../core/errors.ts";
import { clientEndpoints, type Member } from "../../core/member.ts";
import type { Access } from "../../discovery/access.ts";
import { dialable } from "../../discovery/presets/layout.ts";
import { supervisorsCa } from "../../discovery/sources/node-token.ts";
import type { Signer } from "../../net/x509.ts";
import type { Logger } from "../../sys/log.ts";
import { findOwnAuthority } from "../pki/access.ts";
import type { LeafWish } from "../pki/leaves.ts";
import type { Authority } from "../rules/authority.ts";
import type { SavedState } from "../rules/state.ts";
import { clientEndpointAt, type NodeSettings } from "../settings/settings.ts";
import type { NodeStore } from "../state/store.ts";

export interface KnownNode {
  readonly store: NodeStore;
  readonly settings: NodeSettings;
  readonly token: string;
  readonly supervisorsCa: Signer;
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
  token: string,
  warnOfDamage?: Logger,
): Promise<KnownNode & { sealed?: string }> {
  const found = await findOwnAuthority(store, token).catch((error) => {
    if (!warnOfDamage || !isKind(error, "usage", "denied")) throw error;
    warnOfDamage.warn(`this node's own copy of the CA cannot be used: ${messageOf(error)}`);
    return {};
  });
  const [state, members] = [await store.readState(), await store.readMembers()];
  return { store, settings, token, supervisorsCa: await supervisorsCa(token), state, ...found, members, heardOf: [] };
}

/** Those that its certificates cover. A client of any peer's proxy may reach this member. */
export function certificateHosts({ address, bindIp, name, peers }: NodeSettings): string[] {
  const dnsName = /^[a-z\d][a-z\d.-]*$/i.test(name) ? [name.toLowerCase()] : [];
  return [...new Set([address, bindIp, ...dnsName, ...peers, "localhost", "127.0.0.1", "::1"])];
}

export function certificateWish(settings: NodeSettings): LeafWish {
  const hosts = settings.role === "proxy" ? undefined : certificateHosts(settings);
  return { hosts, lifetimeMs: settings.certLifetimeMs };
}

/** The voters that are known, or else the peers. */
export function voterEndpoints({ settings: { role, address, peers }, members }: KnownNode): Access["endpoints"] {
  if (role === "kine") return [clientEndpointAt(address)];
  const known = members.filter(({ learner }) => !learner).flatMap(clientEndpoints);
  return known.length > 0 ? known : peers.map(clientEndpointAt);
}

/** Every place where a member may be. */
export function possibleEndpoints(node: KnownNode): Access["endpoints"] {
  const { role, peers } = node.settings;
  const others = role === "kine" ? [] : [...peers.map(clientEndpointAt), ...dialable(node.heardOf.join())];
  return [...voterEndpoints(node), ...others];
}
