import type { CallOptions, EtcdClient } from "./client.ts";
import { listAlarms } from "./alarm.ts";
import { getStatus } from "./status.ts";

/**
 * Commits an entry that changes nothing, and gives an index at or after it. Listing the alarms goes through the log,
 * raises no revision, and works under NOSPACE.
 */
export async function markLog(client: EtcdClient, options: CallOptions): Promise<number> {
  await listAlarms(client, options);
  return (await getStatus(client, options)).raftIndex;
}
