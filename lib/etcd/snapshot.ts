import type { ISnapshotResponse } from "etcd3/lib/rpc.js";
import type { CallOptions, EtcdClient } from "./client.ts";

export interface SnapshotPiece {
  bytes: Uint8Array;
  /** Of the database. The last piece, etcd's SHA-256, comes after this has reached 0. */
  remainingBytes: number;
}

/** The member's own database, which needs no quorum, and then its checksum. */
export async function* streamSnapshot(client: EtcdClient, options: CallOptions): AsyncGenerator<SnapshotPiece> {
  const replies = client.stream<ISnapshotResponse>("Maintenance", "Snapshot", {}, { lazyLogin: true, ...options });
  for await (const reply of replies) yield { bytes: reply.blob, remainingBytes: Number(reply.remaining_bytes) };
}
