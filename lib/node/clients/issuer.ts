// What a node's commands sign clients' certificates with.
import type { Cluster } from "../../cluster/cluster.ts";
import { isKind, QuorateError } from "../../core/errors.ts";
import { type IssuedClient, readIssuedClients } from "../../inspect/issued-clients.ts";
import type { Reporting } from "../../sys/log.ts";
import { connectAsNode, readNodeTokens, readOwnAuthority } from "../pki/access.ts";
import { openAuthority, readStoredAuthority } from "../pki/authority.ts";
import { type Authority, livingAuthorities } from "../rules/authority.ts";
import { nodesBehind } from "../rules/rotation.ts";
import { readNodeEntries } from "../state/entries.ts";
import type { NodeStore } from "../state/store.ts";

export interface Issuer extends Disposable {
  node: string;
  /** The latest that the node or its cluster has. */
  authority: Authority;
  /** Every member trusts the next CA, so that one reissue carries a client through the whole change. */
  ahead: boolean;
  /** What the node trusts, for a cluster with given files. */
  givenCa?: string;
  /** Absent if it keeps no list, as on kine, or has no quorum. */
  listing?: { cluster: Cluster; entries: IssuedClient[] };
  /** Why no quorum has answered. */
  silence?: unknown;
}

export async function openIssuer(store: NodeStore, reporting: Reporting): Promise<Issuer> {
  const { signal } = reporting;
  const { token, nextToken } = await readNodeTokens(store);
  const own = await readOwnAuthority(store, token);
  if (!own?.opened || (await store.readState()).phase.name === "left") {
    throw new QuorateError("unavailable", 'this node has no cluster that takes clients; see "quorate node status"');
  }
  using held = new DisposableStack();
  const cluster = held.use(await connectAsNode(store, reporting));
  let silence: unknown = cluster ? undefined : new QuorateError("unavailable", "the node knows no member");
  const view = await cluster?.open().catch((error) =>
    isKind(error, "unavailable") ? void (silence = error) : Promise.reject(error)
  );
  const listed = view && !view.kine ? cluster : undefined;
  const sealed = listed && (await readStoredAuthority(listed, signal)).sealed;
  const [authority] = livingAuthorities([own, ...sealed ? [openAuthority(sealed, token, "etcd", nextToken)] : []]);
  const nodes = listed && authority.next && await listed.call((client) => readNodeEntries(client, view!, signal));
  const issuer = {
    node: (await store.readStatus())?.name ?? Deno.hostname(),
    authority,
    ahead: !!nodes && nodesBehind(view!.members, nodes, authority.generation).members.length === 0,
    givenCa: cluster?.access.tls.current.ca,
    listing: listed && { cluster: listed, entries: await listed.call((client) => readIssuedClients(client, signal)) },
    silence,
  };
  const open = held.move();
  return { ...issuer, [Symbol.dispose]: () => open.dispose() };
}
