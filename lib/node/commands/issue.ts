// `cert issue`.
import { isKind, QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import type { Reporting } from "../../sys/log.ts";
import { connectAsNode, readNodeToken, readOwnAuthority } from "../pki/access.ts";
import { openAuthority, readStoredAuthority } from "../pki/authority.ts";
import { issueClient, type IssueRequest, warnUnlisted } from "../pki/issue.ts";
import { livingAuthorities } from "../rules/authority.ts";
import type { NodeStore } from "../state/store.ts";

export function parseClientName(name: string): string {
  if (/^[\w.@:-]{1,64}$/.test(name)) return name;
  throw new QuorateError("usage", `${quote(name)} cannot name a client; use up to 64 letters, digits and _ . @ : -`);
}

/** With the latest CA that the node or its cluster has. It works without a quorum, but the client is not listed then. */
export async function issueFromNode(
  store: NodeStore,
  request: Omit<IssueRequest, "node">,
  reporting: Reporting,
): ReturnType<typeof issueClient> {
  const { log, signal } = reporting;
  const token = await readNodeToken(store);
  const own = await readOwnAuthority(store, token);
  if (!own?.opened || (await store.readState()).phase.name === "left") {
    throw new QuorateError("unavailable", 'this node has no cluster that takes clients; see "quorate node status"');
  }
  using cluster = await connectAsNode(store, reporting);
  const view = await cluster?.open().catch((error) =>
    isKind(error, "unavailable") ? warnUnlisted(error, log) : Promise.reject(error)
  );
  const listing = view && !view.kine ? cluster : undefined;
  const sealed = listing && (await readStoredAuthority(listing, signal)).sealed;
  const [authority] = livingAuthorities([own, ...sealed ? [openAuthority(sealed, token, "etcd")] : []]);
  const node = (await store.readStatus())?.name ?? Deno.hostname();
  return await issueClient(authority, listing, { ...request, node, givenCa: cluster?.access.tls.current.ca }, log);
}
