// The cluster's CA, with its key. It is kept in etcd and on each disk, sealed with the token.
import { randomBytes, X509Certificate } from "node:crypto";
import type { Cluster } from "../../cluster/cluster.ts";
import { orUndefined, QuorateError } from "../../core/errors.ts";
import { field, RecordFormat } from "../../core/record.ts";
import { ALWAYS_VALID } from "../../discovery/sources/node-token.ts";
import { lastChangedAt, range, txn } from "../../etcd/kv.ts";
import { RANDOM_BYTES, seal, unseal } from "../../k3s/format.ts";
import { makeCertificate, newPrivateKey, type Signer } from "../../net/x509.ts";
import { type Authority, showsGivenFiles, trustedCas } from "../rules/authority.ts";
import { AUTHORITY_KEY } from "../state/entries.ts";

const DAY_MS = 86_400_000;
/** Every leaf starts this early, so that a clock that is behind accepts it. */
export const BACKDATE_MS = DAY_MS;
const CA_LIFETIME_MS = 3650 * DAY_MS;

const signer = field.object<Signer>({ cert: field.text, key: field.text });

const AUTHORITY_FORMAT = new RecordFormat<Authority>({
  subject: "the cluster's CA",
  version: 1,
  keepsUnknown: true,
  fields: {
    clusterId: field.id,
    succeeds: field.listOf(field.id),
    generation: field.count,
    opened: field.flag,
    ca: signer,
    next: field.optional(signer),
    previous: field.optional(field.text),
    rotatedAtMs: field.optional(field.count),
    outageAccepted: field.optional(field.flag),
    given: field.optional(field.flag),
  },
});

const SEALED_FORMAT = new RecordFormat<{ sealed: string }>({
  subject: "the cluster's CA",
  version: 1,
  fields: { sealed: field.text },
});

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
export async function newAuthority(clusterId: string, facts: Pick<Authority, "opened" | "given">): Promise<Authority> {
  return { clusterId, succeeds: [], generation: 1, ...facts, ca: await newCa() };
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

/** The text of a `ca.crt`. Before a misdated CA stands one with the same name and key, which is always valid. */
export async function trustBundle(authority: Authority, givenCa: string = ""): Promise<string> {
  const twins = misdatedCas(authority).map(({ cert, key }) => {
    const commonName = /^CN=(.*)$/m.exec(new X509Certificate(cert).subject)![1];
    if (!redated.has(cert)) redated.set(cert, makeCertificate({ key, commonName, ...ALWAYS_VALID }));
    return redated.get(cert)!;
  });
  const own = [...await Promise.all(twins), ...trustedCas(authority)];
  return (authority.given ? [givenCa, ...own.filter((cert) => !givenCa.includes(cert))] : own).join("");
}

export function sealAuthority(authority: Authority, token: string): string {
  return SEALED_FORMAT.encode({ sealed: seal(token, AUTHORITY_FORMAT.encode(authority), randomBytes(RANDOM_BYTES)) });
}

export function isSealedAuthority(stored: Uint8Array): boolean {
  return SEALED_FORMAT.tryDecode(stored) !== undefined;
}

/** `where` ends "the CA in …". */
export function openAuthority(stored: string | Uint8Array, token: string, where: string): Authority {
  const text = unseal(token, SEALED_FORMAT.decode(stored).sealed);
  if (text !== undefined) return AUTHORITY_FORMAT.decode(text);
  throw new QuorateError("denied", `the token does not open the CA in ${where}; give that cluster's own token`);
}

export function fingerprintOf(cert: string): string {
  return new X509Certificate(cert).fingerprint256;
}

export function isSignedBy(leaf: X509Certificate, { cert }: Pick<Signer, "cert">): boolean {
  return orUndefined(() => leaf.verify(new X509Certificate(cert).publicKey)) ?? false;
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
