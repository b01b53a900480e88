// The certificates that a node signs, for itself and for clients.
import { X509Certificate } from "node:crypto";
import { orUndefined } from "../../core/errors.ts";
import { DUE_SHARE } from "../../core/renewal.ts";
import { ROOT } from "../../etcd/users.ts";
import { covers, parsePrivateKey } from "../../net/pem.ts";
import type { TlsMaterial } from "../../net/tls-files.ts";
import { makeCertificate, newPrivateKey, type Signer } from "../../net/x509.ts";
import { type Authority, showsGivenFiles } from "../rules/authority.ts";
import { BACKDATE_MS, isSignedBy, trustBundle } from "./authority.ts";

/** The peer port takes no other name, so a client's certificate cannot speak raft. */
export const MEMBER_NAME = "quorate-member";
const EPHEMERAL_LEAF_MS = 86_400_000;

export interface LeafWish {
  commonName?: string;
  hosts?: string[];
  lifetimeMs: number;
  /** Default: random. */
  serial?: string;
}

export function isLeafDue(leaf: X509Certificate, wish: LeafWish, nowMs: number): boolean {
  const [fromMs, untilMs] = [leaf.validFrom, leaf.validTo].map(Date.parse);
  const lifetimeMs = untilMs - fromMs - BACKDATE_MS;
  return nowMs < fromMs || nowMs >= untilMs - DUE_SHARE * lifetimeMs ||
    Math.abs(lifetimeMs - wish.lifetimeMs) >= 1000 || /^CN=(.*)$/m.exec(leaf.subject)?.[1] !== wish.commonName ||
    (wish.hosts ?? []).some((host) => !covers(leaf, host));
}

/**
 * Gives `present` if that will do, or else a new pair. A renewal keeps the key, so that a reader who meets the old key
 * and the new certificate is none the worse. A new CA gets a new key, since the old one may be why it was changed.
 */
export async function currentLeaf(present: Partial<Signer>, wish: LeafWish, ca: Signer): Promise<Signer> {
  const leaf = orUndefined(() => new X509Certificate(present.cert!));
  const held = orUndefined(() => parsePrivateKey(present.key!, "the key"));
  const sound = leaf && held && isSignedBy(leaf, ca) && orUndefined(() => leaf.checkPrivateKey(held.parsed));
  const nowMs = Date.now();
  if (sound && !isLeafDue(leaf, wish, nowMs)) return present as Signer;
  const key = sound ? held.pem : newPrivateKey();
  const validity = { fromMs: nowMs - BACKDATE_MS, untilMs: nowMs + wish.lifetimeMs };
  return { key, cert: await makeCertificate({ key, ...wish, ...validity }, ca) };
}

/** For a command, which keeps its certificate nowhere. For a cluster with given files, `present` must have those. */
export async function ephemeralTls(authority: Authority, present: TlsMaterial = {}): Promise<TlsMaterial> {
  const wish = { commonName: ROOT, lifetimeMs: EPHEMERAL_LEAF_MS };
  const leaf = showsGivenFiles(authority) ? present : await currentLeaf(present, wish, authority.ca);
  return { ...leaf, ca: await trustBundle(authority, present.ca) || undefined };
}
