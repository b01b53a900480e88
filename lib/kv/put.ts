import type { Buffer } from "node:buffer";
import { Cluster } from "../cluster/cluster.ts";
import { isKind, QuorateError } from "../core/errors.ts";
import { formatSize } from "../core/units.ts";
import { etcdSaid } from "../etcd/errors.ts";
import { type KeyValue, lastChangedAt, prefixRange, range, txn } from "../etcd/kv.ts";
import { describeEnvelope, type Envelope, envelopeOf, hasObjectMark, isEncrypted } from "./encryption/envelope.ts";
import type { Keyring } from "./encryption/keyring.ts";
import { resourceFolder } from "./encryption/resource.ts";
import { quoteKey } from "./escape.ts";
import { readKey, requireRevision, sendChange, untilUnraced } from "./key.ts";
import type { Keyspace } from "./keyspace.ts";

const NEIGHBOURS = 4;

export interface PutRequest {
  key: Buffer;
  value: Buffer;
  keyspace: Keyspace;
  keyring?: Keyring;
  /** The key's modification revision; 0 for a key that must not exist. */
  ifRevision?: number;
  force: boolean;
  dryRun: boolean;
}

export interface PutResult extends Envelope {
  changed: boolean;
  /** The key's, after the command. */
  modRevision: number;
}

/** Whether `stored` must be written over `old`. Throws if it may not be. */
export function needsWrite(request: Omit<PutRequest, "keyspace">, stored: Buffer, old: KeyValue | undefined): boolean {
  const { key, value, keyring, force } = request;
  const refuse = (why: string): never => {
    throw new QuorateError("refused", `${why}, or --force to write it anyway`);
  };
  requireRevision(key, old, request.ifRevision);
  if (!force && keyring && isEncrypted(value)) refuse("the value is encrypted already; drop --encryption-config");
  if (!old) return true;
  const opened = keyring?.open(key, old.value);
  if (old.value.equals(stored) || (opened?.plain?.equals(value) && opened.current)) return false;
  if (force) return true;
  if (isEncrypted(old.value) && !isEncrypted(stored)) {
    const held = `${quoteKey(key)} is encrypted with ${describeEnvelope(envelopeOf(old.value))}`;
    refuse(`${held}, and this would store plaintext; give an --encryption-config that encrypts it`);
  }
  // Another cluster's file often has keys of the same names, and the API server could not read what they write.
  if (opened && isEncrypted(old.value) && (!opened.plain || opened.doubtful)) {
    const held = `${quoteKey(key)}, stored with ${describeEnvelope(envelopeOf(old.value))}`;
    refuse(`the encryption configuration cannot open ${held}; give the API server's own file`);
  }
  // In `kv get | edit | kv put`, a step that fails leaves the input empty.
  if (value.length === 0 && opened?.plain?.length !== 0) {
    refuse(`the input is empty, and would wipe the value of ${quoteKey(key)}; give a value`);
  }
  if (hasObjectMark(opened?.plain ?? old.value) && !mayBeObject(value)) {
    const risk = "and the API server could no longer list its resource if it held this";
    refuse(`${quoteKey(key)} is a Kubernetes object, ${risk}; give a whole object`);
  }
  return true;
}

function mayBeObject(value: Buffer): boolean {
  return hasObjectMark(value) || isEncrypted(value) || /^\s*\{/.test(value.toString("latin1", 0, 1024));
}

export function putValue(cluster: Cluster, request: PutRequest): Promise<PutResult> {
  const { key } = request;
  const stored = request.keyring?.seal(key, request.value) ?? request.value;
  const result = (changed: boolean, modRevision = 0): PutResult => ({ changed, modRevision, ...envelopeOf(stored) });
  return untilUnraced(key, async () => {
    const { kv: old } = await readKey(cluster, key);
    const changed = needsWrite(request, stored, old);
    if (changed && !request.force && !isEncrypted(stored)) await refuseAmongEncrypted(cluster, request);
    if (!changed || request.dryRun) return result(changed, old?.modRevision);
    return await sendChange(key, async () => {
      const { succeeded, header } = await txn(cluster.anyClient(), {
        when: [lastChangedAt(key, old?.modRevision ?? 0)],
        // Without its lease, an Event would never expire.
        then: [{ put: { key, value: stored, lease: old?.lease } }],
      }, cluster.longCall).catch((error) => Promise.reject(explainSize(error, stored)));
      return succeeded ? result(true, header.revision) : undefined;
    }, async () => {
      const { kv } = await readKey(cluster, key);
      return kv?.value.equals(stored) ? result(true, kv.modRevision) : undefined;
    });
  });
}

/** The API server reads plaintext too, so nothing else would show that a Secret has gone in unencrypted. */
async function refuseAmongEncrypted(cluster: Cluster, { key, keyspace, keyring }: PutRequest): Promise<void> {
  const folder = resourceFolder(key.toString(), keyspace.root.toString());
  // The file's own rule may be to write plaintext.
  if (folder === undefined || (keyring && !keyring.uncovered(key))) return;
  const found = await range(cluster.anyClient(), { ...prefixRange(folder), limit: NEIGHBOURS }, cluster.longCall)
    // A user who may write one key need not be allowed to read its neighbours.
    .catch((error) => isKind(error, "denied") ? undefined : Promise.reject(error));
  const neighbour = found?.kvs.find(({ value }) => isEncrypted(value));
  if (!neighbour) return;
  const remedy = "give an --encryption-config that encrypts it, or --force to write it anyway";
  throw new QuorateError(
    "refused",
    `this would store ${quoteKey(key)} as plaintext, although ${quoteKey(neighbour.key)} is encrypted; ${remedy}`,
  );
}

function explainSize(error: unknown, stored: Buffer): unknown {
  if (!etcdSaid(error, "request is too large", "larger than max")) return error;
  const message = `a value of ${formatSize(stored.length)} is over etcd's --max-request-bytes (1.5 MiB by default)`;
  return new QuorateError("usage", message, { cause: error });
}
