// The bootstrap data in etcd.
import { Cluster } from "../cluster/cluster.ts";
import { QuorateError } from "../core/errors.ts";
import { plural, quote } from "../core/text.ts";
import type { Token } from "../discovery/sources/token.ts";
import { outcomeUnknown } from "../etcd/errors.ts";
import { type Condition, type KeyValue, lastChangedAt, prefixRange, range, txn } from "../etcd/kv.ts";
import type { Logger } from "../sys/log.ts";
import { BOOTSTRAP_PREFIX, bootstrapKey, decodePayload, type Payload, unseal } from "./format.ts";

const MAX_KEYS = 100;

export async function listStored(cluster: Cluster): Promise<KeyValue[]> {
  const request = { ...prefixRange(BOOTSTRAP_PREFIX), limit: MAX_KEYS };
  const { kvs, more } = await cluster.call((client) => range(client, request, cluster.longCall));
  if (more) throw new QuorateError("refused", `over ${MAX_KEYS} keys are under ${BOOTSTRAP_PREFIX}; k3s keeps one`);
  return kvs;
}

/**
 * Writes only while nothing is under the prefix, so sending it again does no harm. Returns what is there after.
 * kine can guard one key only, as k3s does, so there two nodes with different tokens could both win.
 */
export async function createIfNone(cluster: Cluster, key: string, value: string): Promise<KeyValue[]> {
  const absent: Condition = cluster.view.kine
    ? lastChangedAt(key, 0)
    : { ...prefixRange(BOOTSTRAP_PREFIX), field: "createRevision", is: "=", value: 0 };
  const request = { when: [absent], then: [{ put: { key, value } }] };
  let mayBeApplied = false;
  try {
    await cluster.call(async (client) => {
      try {
        const { succeeded } = await txn(client, request, cluster.longCall);
        mayBeApplied ||= succeeded;
      } catch (error) {
        mayBeApplied ||= outcomeUnknown(error) || cluster.signal.aborted;
        throw error;
      }
    });
    return await listStored(cluster);
  } catch (cause) {
    if (!mayBeApplied) throw cause;
    throw new QuorateError("unknown", `${key} was sent, but could not be read back; run the save again`, { cause });
  }
}

/** Finds and decrypts this token's data among the keys under the prefix. */
export function openStored(kvs: KeyValue[], token: Token, log: Logger): { key: string; payload: Payload } {
  if (kvs.length === 0) {
    throw new QuorateError("not-found", `nothing is stored under ${BOOTSTRAP_PREFIX}; see "quorate bootstrap save"`);
  }
  // Early releases of k3s used the token's whole text, or nothing, as the passphrase.
  for (const passphrase of [token.password, token.text, ""]) {
    const key = bootstrapKey(passphrase);
    const value = kvs.find((kv) => kv.key.toString() === key)?.value;
    if (value === undefined) continue;
    if (value.length === 0) {
      throw new QuorateError("refused", `${key} is empty, which means that a server is about to fill it; try again`);
    }
    const plaintext = unseal(passphrase, value.toString());
    if (plaintext === undefined) {
      throw new QuorateError("denied", `the token in ${token.origin} does not open ${key}; the value may be damaged`);
    }
    if (passphrase !== token.password) log.warn(`${key} is in an early form, which k3s renews when it next starts`);
    if (kvs.length > 1) log.warn(`${plural(kvs.length, "key")} are under ${BOOTSTRAP_PREFIX}; using ${key}`);
    return { key, payload: decodePayload(plaintext) };
  }
  throw new QuorateError(
    "denied",
    `the bootstrap data (${quote(kvs[0].key.toString())}) is encrypted with another token than the one in ` +
      `${token.origin}; give this cluster's server token`,
  );
}
