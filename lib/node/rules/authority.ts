// Which of several copies of the cluster's CA counts.
import { createHash } from "node:crypto";
import type { Stray } from "../../inspect/issued-clients.ts";
import type { Signer } from "../../net/x509.ts";

export interface Authority {
  clusterId: string;
  /** The clusters that were reset into this one. */
  succeeds: string[];
  /** Rises with each change. */
  generation: number;
  /** A majority of the founders' peers have been voters, so clients may be served. */
  opened: boolean;
  /** Signs the nodes' certificates. */
  ca: Signer;
  /** In a rotation's first phase: trusted, and not yet used. */
  next?: Signer;
  /** In its second: no longer used, and still trusted. */
  previous?: string;
  previousChain?: string;
  rotatedAtMs?: number;
  /** The nodes may restart for this phase even if only two voters are left. */
  outageAccepted?: boolean;
  /** The nodes have files that somebody else renews. Those take the place of `ca`, and in a rotation of `previous`. */
  given?: boolean;
  /** The clients that have a user. A password is here so that every node writes the same one. */
  tenants?: { name: string; password?: string }[];
  /** One for each time that a client was removed. They stay for good, since a reset can bring any old state back. */
  removed?: { name: string; strays: Stray[] }[];
  /** Signs the logins of every member. */
  jwtKey?: string;
  /** The IDs of the cluster's earlier tokens. */
  retiredTokens?: string[];
  tokenChangedAtMs?: number;
}

/** A release that reads only version 1 would overlook these, and so let in whom the others refuse. */
export function needsVersion2({ tenants, removed, jwtKey, retiredTokens, ca, next }: Authority): boolean {
  return (tenants ?? removed ?? jwtKey ?? retiredTokens ?? ca.chain ?? next?.chain) !== undefined;
}

export function isRotating({ next, previous }: Authority): boolean {
  return (next ?? previous) !== undefined;
}

/** What the change of the CA that is under way is for. */
export function unfinishedChange(authority: Authority): "ca" | "token" | undefined {
  if (!isRotating(authority)) return undefined;
  // With given files, a new token needs no change of the CA.
  return !authority.given && (authority.tokenChangedAtMs ?? 0) > (authority.rotatedAtMs ?? 0) ? "token" : "ca";
}

/** A backup from before this time holds a CA that is gone, or needs a token that is. */
export function backupsOutdatedAt(authority: Authority): number {
  // Each new one pushes an old one out, so a change gets only one.
  return isRotating(authority) ? 0 : Math.max(authority.rotatedAtMs ?? 0, authority.tokenChangedAtMs ?? 0);
}

/** The members show those files, and not certificates of their own. */
export function showsGivenFiles({ given, previous }: Authority): boolean {
  return given === true && previous === undefined;
}

/** In an order that a change of signer leaves as it is, so that it needs no restart. */
export function trustedCas({ ca, next, previous, given }: Authority): string[] {
  return [previous, ca.cert, next?.cert].filter((cert) => cert !== undefined).slice(given ? 1 : 0);
}

/** What only a restart of etcd puts into effect. It reads its keys as it starts, and keeps a removed client connected. */
export function trustOf(authority: Authority): string[] {
  const marks = [...authority.given ? ["given CA"] : [], ...showsGivenFiles(authority) ? ["given certificates"] : []];
  const { removed, jwtKey } = authority;
  const access = [...removed ? [`${removed.length} removed`] : [], ...jwtKey ? [`logins ${caDigest(jwtKey)}`] : []];
  return [...marks, ...trustedCas(authority).map(caDigest), ...access];
}

/** A short name for a CA's certificate. */
export function caDigest(cert: string): string {
  return createHash("sha256").update(cert).digest("hex").slice(0, 32);
}

/** The latest of each cluster's, without those of clusters that have been succeeded. */
export function livingAuthorities(known: Authority[]): Authority[] {
  const succeeded = known.flatMap(({ succeeds }) => succeeds);
  const ranked = known.filter(({ clusterId }) => !succeeded.includes(clusterId)).sort((a, b) =>
    a.generation - b.generation
  );
  return [...new Map(ranked.map((authority) => [authority.clusterId, authority])).values()];
}

/** A later state of the node's own authority, or that of the cluster which has succeeded its own. */
export function newerAuthority(own: Authority, known: Authority[]): Authority | undefined {
  return livingAuthorities(known).find(({ clusterId, generation, succeeds }) =>
    clusterId === own.clusterId ? generation > own.generation : succeeds.includes(own.clusterId)
  );
}

export type AuthorityAction = { do: "store-authority" | "adopt"; authority: Authority };

/**
 * Keeps a node's authority and the one in etcd in step. etcd lacks it after a founding, and has the old cluster's after
 * a reset. With `mayOpen`, it opens the cluster to clients.
 */
export function syncAuthority(own: Authority, stored: Authority | undefined, mayOpen: boolean): AuthorityAction[] {
  if (stored?.clusterId !== own.clusterId || stored.generation < own.generation) {
    return [{ do: "store-authority", authority: own }];
  }
  if (mayOpen && !stored.opened) {
    return [{ do: "store-authority", authority: { ...stored, opened: true, generation: stored.generation + 1 } }];
  }
  return stored.generation > own.generation ? [{ do: "adopt", authority: stored }] : [];
}

/** That of the cluster which a reset makes. It keeps the CA, so that clients' certificates go on working. */
export function successorOf(authority: Authority, clusterId: string): Authority {
  const succeeds = [...authority.succeeds, authority.clusterId];
  return { ...authority, clusterId, succeeds, generation: authority.generation + 1, opened: true };
}
