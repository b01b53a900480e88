// The cluster's CA, with its key. It is kept in etcd and on each disk, sealed with the token.
import { randomBytes, X509Certificate } from "node:crypto";
import type { Cluster } from "../../cluster/cluster.ts";
import { isKind, messageOf, QuorateError } from "../../core/errors.ts";
import { field, RecordFormat } from "../../core/record.ts";
import { ALWAYS_VALID, tokenIdOf } from "../../discovery/sources/node-token.ts";
import { lastChangedAt, range, txn } from "../../etcd/kv.ts";
import { strayField } from "../../inspect/issued-clients.ts";
import { RANDOM_BYTES, seal, unseal } from "../../k3s/format.ts";
import { isIssuedBy } from "../../net/pem.ts";
import { makeCertificate, newPrivateKey, type Signer } from "../../net/x509.ts";
import { type Authority, needsVersion2, showsGivenFiles, trustedCas } from "../rules/authority.ts";
import { AUTHORITY_KEY } from "../state/entries.ts";
import { MAX_SEALED_BYTES, SEALED_FORMAT } from "../state/formats.ts";

const LATER_TOKEN = "the cluster's later token";

const DAY_MS = 86_400_000;
/** Every leaf starts this early, so that a clock that is behind accepts it. */
export const BACKDATE_MS = DAY_MS;
const CA_LIFETIME_MS = 3650 * DAY_MS;

export const AUTHORITY_VERSION = 2;

const { text, count, flag, optional, listOf, object } = field;
const signer = object<Signer>({ cert: text, key: text, chain: optional(text) });

const [VERSION_1, VERSION_2] = [1, AUTHORITY_VERSION].map((version) =>
  new RecordFormat<Authority>({
    subject: "the cluster's CA",
    version,
    keepsUnknown: true,
    maxBytes: MAX_SEALED_BYTES,
    fields: {
      clusterId: field.id,
      succeeds: listOf(field.id),
      generation: count,
      opened: flag,
      ca: signer,
      next: optional(signer),
      previous: optional(text),
      previousChain: optional(text),
      rotatedAtMs: optional(count),
      outageAccepted: optional(flag),
      given: optional(flag),
      tenants: optional(listOf(object({ name: text, password: optional(text) }))),
      removed: optional(listOf(object({ name: text, strays: listOf(strayField) }))),
      jwtKey: optional(text),
      retiredTokens: optional(listOf(text)),
      tokenChangedAtMs: optional(count),
    },
  })
);

export async function newCa(): Promise<Signer> {
  const [key, nowMs] = [newPrivateKey(), Date.now()];
  // Some TLS libraries try only the first CA of a name.
  const commonName = `etcd CA ${randomBytes(4).toString("hex")}`;
  return {
    key,
    // It is valid from 1970, so that a founder whose clock is ahead locks nobody out.
    cert: await makeCertificate({ key, commonName, fromMs: ALWAYS_VALID.fromMs, untilMs: nowMs + CA_LIFETIME_MS }),
  };
}

/** For a cluster whose certificates are somebody else's, or for a new one. */
export async function newAuthority(
  clusterId: string,
  facts: Pick<Authority, "opened" | "given">,
  ca?: Signer,
): Promise<Authority> {
  return { clusterId, succeeds: [], generation: 1, ...facts, ca: ca ?? await newCa() };
}

/** Those that this machine's clock finds expired, or not valid yet. */
export function misdatedCas(authority: Authority): Signer[] {
  const { ca, next } = authority;
  return [...showsGivenFiles(authority) ? [] : [ca], ...next ? [next] : []].filter(({ cert }) => {
    const { validFrom, validTo } = new X509Certificate(cert);
    return Date.now() < Date.parse(validFrom) || Date.now() > Date.parse(validTo);
  });
}

const redated = new Map<string, Promise<string>>();

/** What the members trust, which is never a CA above ours. Before a misdated CA stands one with the same name and key, which is always valid. */
export async function trustBundle(authority: Authority, givenCa: string = ""): Promise<string> {
  const twins = misdatedCas(authority).map(({ cert, key }) => {
    if (!redated.has(cert)) redated.set(cert, makeCertificate({ key, twinOf: cert, ...ALWAYS_VALID }));
    return redated.get(cert)!;
  });
  const own = [...await Promise.all(twins), ...trustedCas(authority)];
  return (authority.given ? [givenCa, ...own.filter((cert) => !givenCa.includes(cert))] : own).join("");
}

/** The text of a client's `ca.crt`. Python accepts a chain only if it ends in a root. */
export async function clientsBundle(authority: Authority, givenCa?: string): Promise<string> {
  const chains = [authority.previousChain, authority.ca.chain, authority.next?.chain];
  return await trustBundle(authority, givenCa) + [...new Set(chains)].join("");
}

export function sealAuthority(authority: Authority, token: string): string {
  const versioned = { ...authority, version: needsVersion2(authority) ? AUTHORITY_VERSION : 1 };
  const sealed = seal(token, VERSION_2.encode(versioned), randomBytes(RANDOM_BYTES));
  return SEALED_FORMAT.encode({ sealed, token: tokenIdOf(token), replaces: authority.retiredTokens });
}

/** It is sealed with a token that has taken the place of this one. */
export function replacesToken(stored: string | Uint8Array, token: string): boolean {
  return SEALED_FORMAT.tryDecode(stored)?.replaces?.includes(tokenIdOf(token)) ?? false;
}

/** `where` ends "the CA in …". `nextToken` is tried too, if it is the one that the seal names. */
export function openAuthority(
  stored: string | Uint8Array,
  token: string,
  where: string,
  nextToken?: string,
): Authority {
  const { sealed, token: needed } = SEALED_FORMAT.decode(stored);
  const used = nextToken && tokenIdOf(nextToken) === needed ? nextToken : token;
  const [id, plain] = [tokenIdOf(used), unseal(used, sealed)];
  const authority = plain === undefined ? undefined : VERSION_1.tryDecode(plain) ?? VERSION_2.decode(plain);
  // Only the holder of the new token may say that the old one is retired.
  if (authority && !authority.retiredTokens?.includes(id)) return authority;
  const remedy = needed === undefined || needed === id
    ? "give that cluster's own token"
    : `that needs ${
      replacesToken(stored, used) ? LATER_TOKEN : "the token"
    } with the ID ${needed}, and this one's is ${id}`;
  throw new QuorateError("denied", `the token does not open the CA in ${where}; ${remedy}`);
}

/** Whether `openAuthority` has failed because the cluster has retired that token. */
export function needsLaterToken(error: unknown): boolean {
  return isKind(error, "denied") && messageOf(error).includes(LATER_TOKEN);
}

export function fingerprintOf(cert: string): string {
  return new X509Certificate(cert).fingerprint256;
}

export function isSignedBy(leaf: X509Certificate, { cert }: Pick<Signer, "cert">): boolean {
  return isIssuedBy(leaf, new X509Certificate(cert));
}

export interface StoredAuthority {
  sealed?: string;
  /** 0 if there is none. */
  revision: number;
}

export async function readStoredAuthority(cluster: Cluster, signal: AbortSignal): Promise<StoredAuthority> {
  const { kvs: [kv] } = await cluster.call((client) => range(client, { key: AUTHORITY_KEY }, { signal }), { signal });
  return { sealed: kv?.value.toString(), revision: kv?.modRevision ?? 0 };
}

/** Writes only over what was read. Read it again to see who won. */
export async function storeAuthority(
  cluster: Cluster,
  { sealed, revision }: Required<StoredAuthority>,
  signal: AbortSignal,
): Promise<void> {
  const request = {
    when: [lastChangedAt(AUTHORITY_KEY, revision)],
    then: [{ put: { key: AUTHORITY_KEY, value: sealed } }],
  };
  await cluster.call((client) => txn(client, request, { signal }), { signal });
}
