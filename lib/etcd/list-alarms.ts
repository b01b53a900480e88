import { hexId } from "../core/member.ts";
import type { CallOptions, EtcdClient } from "./client.ts";
import type { Alarm } from "./status.ts";

/** Unlike the alarms in a status, these need quorum; but any user may ask for them. */
export async function listAlarms(client: EtcdClient, options: CallOptions): Promise<Alarm[]> {
  const reply = await client.rpc(options).maintenance.alarm({ action: "Get" });
  return reply.alarms.map(({ memberID, alarm }) => ({ memberId: hexId(memberID), type: String(alarm).toUpperCase() }));
}
