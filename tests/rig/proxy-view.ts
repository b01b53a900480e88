// Questions that tests ask of a running proxy's /status.
import type { AddressStatus, ProxyStatus } from "../../lib/proxy/admin/status.ts";
import type { Cluster } from "./cluster.ts";
import type { Member } from "./member.ts";
import type { RunningProxy } from "./proxy.ts";
import { until } from "./wait.ts";

export async function entryFor(proxy: RunningProxy, url: string): Promise<AddressStatus | undefined> {
  return (await proxy.status<ProxyStatus>()).members.find((entry) => entry.url === url);
}

export function waitForState(proxy: RunningProxy, url: string, state: string | undefined): Promise<boolean> {
  const holds = async (): Promise<boolean> => (await entryFor(proxy, url))?.state === state;
  return until(`${url} to be ${state ?? "forgotten"}`, holds, { timeoutMs: 60_000, detail: () => proxy.log() });
}

export async function waitAllHealthy(proxy: RunningProxy, members: Member[]): Promise<void> {
  for (const member of members) await waitForState(proxy, member.clientUrl, "healthy");
}

export async function memberInUse(proxy: RunningProxy, cluster: Cluster): Promise<Member> {
  const url = (await proxy.status<ProxyStatus>()).members.find((entry) => entry.inUse)?.url;
  const member = cluster.members.find((candidate) => candidate.clientUrl === url);
  if (!member) throw new Error(`no member is in use:\n${proxy.log()}`);
  return member;
}
