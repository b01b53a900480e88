// Free space inside the members' databases, for defragmentation to win back.
import { fill } from "./client.ts";
import type { Cluster } from "./cluster.ts";
import type { Member } from "./member.ts";
import { until } from "./wait.ts";

export async function databaseSizes(
  cluster: Cluster,
  member: Member,
): Promise<{ dbSize: number; dbSizeInUse: number }> {
  return JSON.parse((await cluster.etcdctl(["endpoint", "status", "-w", "json"], { member })).stdout)[0].Status;
}

/** Writes this much, deletes and compacts it, and waits until every member reports it as free. */
export async function makeWaste(cluster: Cluster, bytes: number): Promise<void> {
  const patient = "--command-timeout=60s";
  await fill(cluster, bytes, { prefix: "/waste/" });
  const deleted = await cluster.etcdctl(["del", "--prefix", "/waste/", "-w", "json", patient]);
  await cluster.etcdctl(["compact", "--physical", String(JSON.parse(deleted.stdout).header.revision), patient]);
  for (const member of cluster.members.filter(({ running }) => running)) {
    await until(`${member.name} to report its free space`, async () => {
      // Pages count as free only after a later commit.
      await cluster.etcdctl(["put", "/waste-made", "yes"]);
      const { dbSize, dbSizeInUse } = await databaseSizes(cluster, member);
      return dbSize - dbSizeInUse >= bytes * 0.9;
    });
  }
}
