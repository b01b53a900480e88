// Which of several copies of the cluster's CA counts.
import { createHash } from "node:crypto";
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
  rotatedAtMs?: number;
  /** The nodes may restart for this phase even if only two voters are left. */
  outageAccepted?: boolean;
  /** The nodes have files that somebody else renews. Those take the place of `ca`, and in a rotation of `previous`. */
  given?: boolean;
}

/** The members show those files, and not certificates of their own. */
export function showsGivenFiles({ given, previous }: Authority): boolean {
  return given === true && previous === undefined;
}

/** In an order that a change of signer leaves as it is, so that it needs no restart. */
export function trustedCas({ ca, next, previous, given }: Authority): string[] {
  return [previous, ca.cert, next?.cert].filter((cert) => cert !== undefined).slice(given ? 1 : 0);
}

/** What etcd reads only as it starts, so that a change of it needs a restart. */
export function trustOf(authority: Authority): string[] {
  const marks = [...authority.given ? ["given CA"] : [], ...showsGivenFiles(authority) ? ["given certificates"] : []];
  return [...marks, ...trustedCas(authority).map(caDigest)];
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
