import { Buffer } from "node:buffer";
import type { ISnapshotResponse } from "etcd3/lib/rpc.js";
import { decimalId, hexId } from "../core/member.ts";
import type { CallOptions, EtcdClient } from "./client.ts";
import { etcdSaid } from "./errors.ts";
import { type Alarm, getStatus, type Status } from "./status.ts";
import { toHeader } from "./wire/header.ts";

/** A member applies no write while it hashes, which takes about 0.1 s at this size. */
export const BRIEF_HASH_BYTES = 30e6;

/** Unlike the alarms in a status, these need quorum; but any user may ask for them. */
export async function listAlarms(client: EtcdClient, options: CallOptions): Promise<Alarm[]> {
  const { alarms } = await client.rpc(options).maintenance.alarm({ action: "Get" });
  return alarms.map(({ memberID, alarm }) => ({ memberId: hexId(memberID), type: String(alarm).toUpperCase() }));
}

/** Any member can do it for any other, even one that is down or removed. */
export async function disarmNospace(client: EtcdClient, memberId: string, options: CallOptions): Promise<void> {
  const { maintenance } = client.rpc(options);
  await maintenance.alarm({ action: "Deactivate", memberID: decimalId(memberId), alarm: "Nospace" });
}

export function isNospace(error: unknown): boolean {
  return etcdSaid(error, "database space exceeded");
}

/**
 * Whether this member's quota has room for so many more bytes, whatever the alarms say. etcd weighs a put before it
 * validates it, so one with no key gets the answer and writes nothing. Like any put that does not fit, it raises NOSPACE.
 */
export async function hasRoomFor(client: EtcdClient, bytes: number, options: CallOptions): Promise<boolean> {
  try {
    await client.rpc(options).kv.put({ key: Buffer.alloc(0), value: Buffer.alloc(bytes) });
  } catch (error) {
    if (isNospace(error)) return false;
    if (etcdSaid(error, "larger than max")) return await hasRoomFor(client, Math.floor(bytes / 2), options);
    if (!etcdSaid(error, "key is not provided")) throw error;
  }
  return true;
}

/**
 * Rewrites the database of the member that `client` reaches, so that must not be a proxy. The member serves nothing
 * meanwhile, and goes on to the end even if the call is given up. There is no time limit by default.
 */
export async function defragment(client: EtcdClient, options: CallOptions): Promise<void> {
  await client.rpc({ timeoutMs: 0, ...options }).maintenance.defragment();
}

/** A checksum of a member's keys and their history. Two can be compared only if both revisions are equal. */
export interface DataHash {
  hash: number;
  revision: number;
  compactRevision: number;
}

/** Whether a hash would hold up the member's clients. Data of unknown size may be large. */
export function hashStalls({ status }: { status?: Status }): boolean {
  return (status?.dbSizeInUseBytes ?? Infinity) > BRIEF_HASH_BYTES;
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

/** The member's own database, which needs no quorum, and then its SHA-256, which `remainingBytes` does not count. */
export async function* streamSnapshot(
  client: EtcdClient,
  options: CallOptions,
): AsyncGenerator<{ bytes: Uint8Array; remainingBytes: number }> {
  const replies = client.stream<ISnapshotResponse>("Maintenance", "Snapshot", {}, { lazyLogin: true, ...options });
  for await (const reply of replies) yield { bytes: reply.blob, remainingBytes: Number(reply.remaining_bytes) };
}

/**
 * Commits an entry that changes nothing, and gives an index at or after it. Listing the alarms goes through the log,
 * raises no revision, and works under NOSPACE.
 */
export async function markLog(client: EtcdClient, options: CallOptions): Promise<number> {
  await listAlarms(client, options);
  return (await getStatus(client, options)).raftIndex;
}

/** Has every member make its data fit for that series. It does no harm when it arrives twice. */
export async function enableDowngrade(client: EtcdClient, series: string, options: CallOptions): Promise<void> {
  await client.rpc(options).maintenance.downgrade({ action: "Enable", version: `${series}.0` }).catch((error) => {
    if (!etcdSaid(error, "downgrade job in progress")) throw error;
  });
}

export async function cancelDowngrade(client: EtcdClient, options: CallOptions): Promise<void> {
  await client.rpc(options).maintenance.downgrade({ action: "Cancel" }).catch((error) => {
    if (!etcdSaid(error, "no inflight downgrade job")) throw error;
  });
}
