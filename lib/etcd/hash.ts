import type { CallOptions, EtcdClient } from "./client.ts";
import { toHeader } from "./header.ts";

/** A checksum of a member's keys and their history. Two can be compared only if both revisions are equal. */
export interface DataHash {
  hash: number;
  revision: number;
  compactRevision: number;
}

/** Revision 0 is the member's latest. It reads the whole database. */
export async function hashData(client: EtcdClient, revision: number, options: CallOptions): Promise<DataHash> {
  const reply = await client.rpc(options).maintenance.hashKV({ revision });
  return {
    hash: Number(reply.hash),
    revision: revision || toHeader(reply.header).revision,
    compactRevision: Number(reply.compact_revision),
  };
}
