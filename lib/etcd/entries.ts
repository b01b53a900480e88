import type { RecordFormat } from "../core/record.ts";
import type { EtcdClient } from "./client.ts";
import { prefixRange, range } from "./kv.ts";

/** The records under a prefix that this release can read. */
export async function readEntries<T>(
  client: EtcdClient,
  prefix: string,
  format: RecordFormat<T>,
  signal: AbortSignal,
): Promise<T[]> {
  return (await range(client, prefixRange(prefix), { signal })).kvs.flatMap(({ value }) =>
    format.tryDecode(value) ?? []
  );
}
