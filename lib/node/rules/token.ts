// Which token a node is to have, and when a cluster changes its own.
import { QuorateError } from "../../core/errors.ts";
import { type Member, memberLabel } from "../../core/member.ts";
import { printable, quote } from "../../core/text.ts";
import type { Signer } from "../../net/x509.ts";
import type { Authority } from "./authority.ts";

export interface TokenFacts {
  /** From `--token-file`. */
  given?: string;
  saved?: string;
  savedPath: string;
  /** Whether the given one opens the node's CA. Absent if it has none. */
  givenOpensCa?: boolean;
  /** The given one is an earlier token of this cluster, or the one that it is changing to. */
  givenIsOtherOwn?: boolean;
  /** It has data, or a CA of a cluster that it has not left. */
  inCluster: boolean;
  /** Other nodes need the same token. */
  shared: boolean;
}

/**
 * - make: a lone node gets a new one.
 * - keep, take: the saved one, or the given one.
 * - switch: the given one, which is another cluster's. Only an operator's own token ever costs a node its CA.
 */
export function chooseToken(facts: TokenFacts): "make" | "keep" | "take" | "switch" {
  const { given, saved, givenOpensCa, inCluster } = facts;
  const path = quote(facts.savedPath);
  if (saved !== undefined && (given ?? saved) === saved) return "keep";
  if (givenOpensCa) return "take";
  // The line that starts a node must go on working through a change of the token.
  if (inCluster && saved !== undefined && facts.givenIsOtherOwn) return "keep";
  if (inCluster && saved !== undefined) {
    const remedy = 'to change it, run "quorate token rotate"; to join another cluster, run "quorate node leave" first';
    throw new QuorateError("refused", `this node's cluster has another token, which is in ${path}; ${remedy}`);
  }
  if (inCluster && (given === undefined || givenOpensCa === false)) {
    throw new QuorateError("refused", `${path} is missing; give this cluster's own with --token-file`);
  }
  if (given !== undefined) return givenOpensCa === false ? "switch" : "take";
  if (!facts.shared && saved === undefined) return "make";
  throw new QuorateError("usage", 'the nodes need one token: make it with "quorate token new", and give --token-file');
}

/** The nodes that do not hold the cluster's next token yet. Each is told to the operator by its words. */
export function nodesWithoutToken(
  members: Member[],
  entries: { name: string; memberId?: string; nextToken?: string }[],
  tokenId: string,
  withProxies: boolean,
): string[] {
  const unlisted = members.filter(({ id }) => !entries.some(({ memberId }) => memberId === id)).map(memberLabel);
  const lacking = entries.filter(({ memberId, nextToken }) => (memberId || withProxies) && nextToken !== tokenId);
  return [
    ...unlisted,
    ...lacking.map(({ name, nextToken }) => printable(nextToken ? `${name} (which was given another)` : name)),
  ];
}

/** What the old token has opened is given up: `fresh` takes the CA's place, at once or by a rotation that begins here. */
export function retireToken(
  authority: Authority,
  oldId: string,
  fresh: { ca: Signer; jwtKey: string; atOnce: boolean },
  nowMs: number,
): Authority {
  const { next: _, previous: _previous, previousChain: _chain, ...rest } = authority;
  return {
    ...rest,
    ...fresh.atOnce ? { ca: fresh.ca } : { next: fresh.ca },
    jwtKey: authority.jwtKey && fresh.jwtKey,
    retiredTokens: [...new Set([...authority.retiredTokens ?? [], oldId])],
    tokenChangedAtMs: nowMs,
  };
}
