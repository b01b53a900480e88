import type { Buffer } from "node:buffer";
import { Cluster } from "../cluster/cluster.ts";
import { type KeyValue, range } from "../etcd/kv.ts";
import type { Logger } from "../sys/log.ts";
import type { Keyring } from "./encryption/keyring.ts";
import { quoteKey } from "./escape.ts";

export async function readKey(cluster: Cluster, key: Buffer): Promise<{ revision: number; kv?: KeyValue }> {
  const call = { ...cluster.longCall, requireLeader: true };
  const { header, kvs } = await cluster.call((client) => range(client, { key }, call));
  return { revision: header.revision, kv: kvs[0] };
}

/** The value as the API server would see it; with no keyring, as it is stored. */
export function plainValue({ key, value }: KeyValue, keyring: Keyring | undefined, log: Logger): Buffer {
  if (!keyring) return value;
  const { plain, doubtful } = keyring.mustOpen(key, value);
  if (doubtful) {
    log.warn(`${quoteKey(key)} opens to neither an object nor text; aescbc cannot tell if the key is wrong`);
  }
  return plain;
}
