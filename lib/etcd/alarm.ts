import { Buffer } from "node:buffer";
import { decimalId, hexId } from "../core/member.ts";
import type { CallOptions, EtcdClient } from "./client.ts";
import { etcdSaid } from "./errors.ts";
import type { Alarm } from "./status.ts";

/** Unlike the alarms in a status, these need quorum; but any user may ask for them. */
export async function listAlarms(client: EtcdClient, options: CallOptions): Promise<Alarm[]> {
  const { alarms } = await client.rpc(options).maintenance.alarm({ action: "Get" });
  return alarms.map(({ memberID, alarm }) => ({ memberId: hexId(memberID), type: String(alarm).toUpperCase() }));
}

/** Any member can do it for any other, even one that is down or removed. */
export async function disarmNospace(client: EtcdClient, memberId: string, options: CallOptions): Promise<void> {
  await client.rpc(options).maintenance.alarm({
    action: "Deactivate",
    memberID: decimalId(memberId),
    alarm: "Nospace",
  });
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
