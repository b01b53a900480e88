import { decimalId } from "../core/member.ts";
import type { CallOptions, EtcdClient } from "./client.ts";

/** `client` must reach the leader. Any other member refuses with "not leader". */
export async function moveLeader(client: EtcdClient, targetId: string, options: CallOptions): Promise<void> {
  await client.rpc(options).maintenance.moveLeader({ targetID: decimalId(targetId) });
}
