import { join } from "node:path";
import type { ClusterView, MemberView } from "../cluster/view.ts";
import { type Access, isRancher } from "../discovery/access.ts";
import { readQuotaMetric } from "../etcd/http.ts";
import { DEFAULT_QUOTA_BYTES } from "../etcd/status.ts";
import { readInputText } from "../sys/files.ts";
import { sampleVitals, type VitalsSample } from "./vitals.ts";

export interface QuotaSources {
  access: Access;
  samples: Map<string, VitalsSample>;
  /** For members that do not tell theirs. */
  quotaBytes?: number;
}

/** From 3.6 on a member's status has its quota, so only the others' metrics are read. */
export function sampleForQuotas(
  view: ClusterView,
  access: Access,
  signal: AbortSignal,
): Promise<QuotaSources["samples"]> {
  const untold = view.members.filter(({ status }) => status?.quotaBytes === undefined);
  return sampleVitals({ ...view, members: untold }, access, signal);
}

/** By member ID. A negative one is switched off. */
export async function findQuotas(
  view: ClusterView,
  { access, samples, quotaBytes }: QuotaSources,
  signal: AbortSignal,
): Promise<Map<string, number | undefined>> {
  const quotaOf = async ({ id, status, client }: MemberView): Promise<number | undefined> => {
    const told = status?.quotaBytes ?? samples.get(id)?.quotaBytes;
    if (told !== undefined || !status || !client) return told;
    return await readQuotaMetric(client, signal) ?? quotaBytes ?? await configuredQuota(access);
  };
  return new Map(await Promise.all(view.members.map(async (member) => [member.id, await quotaOf(member)] as const)));
}

/** k3s and RKE2 serve no /metrics on the client port, but leave etcd's configuration on each node. */
async function configuredQuota(access: Access): Promise<number | undefined> {
  if (!isRancher(access.preset)) return undefined;
  const path = join(access.preset.dir, "server/db/etcd/config");
  const config = await readInputText(path, "etcd's configuration").catch(() => undefined);
  if (config === undefined) return undefined;
  const written = /^quota-backend-bytes:\s*["']?([^\s"']*)/m.exec(config)?.[1] ?? "0";
  return Number(written) === 0 ? DEFAULT_QUOTA_BYTES : Number(written) || undefined;
}
