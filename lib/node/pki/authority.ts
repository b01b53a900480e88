// The cluster's CA, with its key. It is kept in etcd and on each disk, sealed with the token.
import { randomBytes, X509Certificate } from "node:crypto";
import type { Cluster } from "../../cluster/cluster.ts";
import { orUndefined, QuorateError } from "../../core/errors.ts";
import { field, RecordFormat } from "../../core/record.ts";
import { lastChangedAt, range, txn } from "../../etcd/kv.ts";
import { RANDOM_BYTES, seal, unseal } from "../../k3s/format.ts";
import { makeCertificate, newPrivateKey, type Signer } from "../../net/x509.ts";
import type { Authority } from "../rules/authority.ts";
import { AUTHORITY_KEY } from "../state/entries.ts";

const DAY_MS = 86_400_000;
/** Every certificate starts this early, so that a clock that is behind accepts it. */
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
    cert: await makeCertificate({ key, commonName, fromMs: nowMs - BACKDATE_MS, untilMs: nowMs + CA_LIFETIME_MS }),
  };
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
