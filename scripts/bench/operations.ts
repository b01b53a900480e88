// Planned work on a cluster, with quorate and without it.
import { setTimeout as delay } from "node:timers/promises";
import type { Cluster } from "../../tests/rig/cluster.ts";
import type { Member } from "../../tests/rig/member.ts";
import type { Child } from "../../tests/rig/process.ts";
import { spawnQuorate } from "../../tests/rig/quorate.ts";

// A tuned HAProxy needs two checks, 250 ms apart, to readmit a member, and gRPC dials again after a second.
const SETTLE_MS = 1000;

async function succeed(child: Child): Promise<void> {
  if ((await child.exit).code !== 0) throw new Error(child.log());
}

async function restart(member: Member): Promise<void> {
  await member.stop();
  await member.start();
}

/** The members to restart, the leader last. A trial takes only the leader. */
async function restartOrder(cluster: Cluster, quick: boolean): Promise<Member[]> {
  return [...(quick ? [] : await cluster.followers()), await cluster.leader()];
}

export function defragWithQuorate(cluster: Cluster): Promise<void> {
  return succeed(spawnQuorate(["defrag", ...cluster.quorateFlags]));
}

export async function restartWithQuorate(cluster: Cluster, quick = false): Promise<void> {
  for (const member of await restartOrder(cluster, quick)) {
    await using child = spawnQuorate(["maintenance", "run", member.name, ...cluster.quorateFlags, "--", "true"]);
    await child.waitForLog("to restart");
    await restart(member);
    await succeed(child);
  }
}

export async function restartPlainly(cluster: Cluster, quick = false): Promise<void> {
  for (const member of await restartOrder(cluster, quick)) {
    await restart(member);
    await delay(SETTLE_MS);
  }
}

export function removeWithQuorate(cluster: Cluster, member: Member): Promise<void> {
  return succeed(spawnQuorate(["member", "remove", member.name, "--live", ...cluster.quorateFlags]));
}
