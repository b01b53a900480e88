// A command's hold on the authority in etcd: what it has read, and how it changes that.
import { AGAIN, NotYet } from "../../cluster/cluster.ts";
import type { ListedView } from "../../cluster/view.ts";
import type { Operation } from "../../coordination/operation.ts";
import { QuorateError } from "../../core/errors.ts";
import { memberLabel } from "../../core/member.ts";
import { printable } from "../../core/text.ts";
import type { Authority } from "../rules/authority.ts";
import { type NodeEntry, readNodeEntries } from "../state/entries.ts";
import { AUTHORITY_VERSION, openAuthority, readStoredAuthority, sealAuthority, storeAuthority } from "./authority.ts";
import { ephemeralTls } from "./leaves.ts";
import { tokenIdOf } from "../../discovery/sources/node-token.ts";

export interface Tokens {
  token: string;
  nextToken?: string;
}

export interface HeldAuthority {
  authority: Authority;
  /** Of the nodes. */
  entries: NodeEntry[];
  /** It writes only over what was read, so the next round shows who has won. */
  store(changed: Authority): Promise<typeof AGAIN>;
}

/** For one round of an operation. */
export async function holdAuthority(
  { cluster, signal }: Operation,
  view: ListedView,
  tokens: Tokens,
): Promise<HeldAuthority> {
  const { sealed, revision } = await readStoredAuthority(cluster, signal);
  const missing = new NotYet("unavailable", "the nodes have not stored their CA in etcd");
  if (sealed === undefined) throw missing;
  const authority = openAuthority(sealed, tokens.token, "etcd", tokens.nextToken);
  // Just after a reset, etcd has the old cluster's.
  if (authority.clusterId !== view.clusterId) throw missing;
  // Or we would lock ourselves out.
  const { tls } = cluster.access;
  tls.current = await ephemeralTls(authority, tls.current);
  const store = async (changed: Authority): Promise<typeof AGAIN> => {
    const token = changed.retiredTokens?.includes(tokenIdOf(tokens.token)) ? tokens.nextToken! : tokens.token;
    const next = sealAuthority({ ...changed, generation: authority.generation + 1 }, token);
    await storeAuthority(cluster, { sealed: next, revision }, signal);
    return AGAIN;
  };
  return { authority, entries: await readNodeEntries(cluster.anyClient(), view, signal), store };
}

/** Before a change that an older node could not read. One with no etcd lets nobody in, and may be long gone. */
export function requireUpgradedNodes({ once }: Operation, { members }: ListedView, entries: NodeEntry[]): void {
  const older = entries.filter(({ readsAuthority = 1 }) => readsAuthority < AUTHORITY_VERSION);
  if (older.length > 0) {
    const names = printable(older.map(({ name }) => name).join(", "));
    const why = `an older quorate runs on ${names}; install this one there, and restart or reload that node`;
    if (older.some(({ memberId }) => memberId)) throw new QuorateError("refused", why);
    once.warn(`${why}, or it cannot follow a change of the CA`);
  }
  const silent = members.filter(({ id }) => !entries.some(({ memberId }) => memberId === id));
  if (silent.length > 0) {
    throw new NotYet("unavailable", `no node has said that it runs ${silent.map(memberLabel).join(", ")}`);
  }
}
