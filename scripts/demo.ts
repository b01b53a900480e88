// Starts three etcd members and the proxy, writes through it, and freezes the member in use: deno task demo
import { setTimeout as delay } from "node:timers/promises";
import { messageOf } from "../lib/core/errors.ts";
import { formatDuration } from "../lib/core/units.ts";
import { startCluster } from "../tests/support/cluster.ts";
import { EtcdClient } from "../tests/support/grpc.ts";
import { startProxy } from "../tests/support/proxy.ts";
import { startGrpcWriter } from "../tests/support/writers.ts";
import { memberInUse } from "./bench/pinned.ts";
import { buildUnlessGiven } from "./build/binary.ts";
import { useScratchFolder } from "./tools/scratch.ts";

/** Time to read each step, and for the writer to get going. */
const STEP_MS = 1500;

async function demo(): Promise<void> {
  await using cluster = await startCluster();
  console.log(`Started etcd ${cluster.release.version}:`);
  for (const { name, clientUrl, pid } of cluster.members) console.log(`  ${name}  ${clientUrl}  pid ${pid}`);

  const flags = ["--endpoints", cluster.members[0].host];
  await using proxy = await startProxy(flags);
  console.log(`\n$ quorate proxy ${flags.join(" ")} --listen ${proxy.address}  # pid ${proxy.pid}`);
  const victim = await memberInUse(cluster, proxy);
  console.log(`From that one endpoint it found all three members, and it sends its clients to ${victim.name}.`);
  // A frozen leader would add etcd's own election, a second or two, to the pause.
  if (await cluster.leader() === victim) await cluster.moveLeader((await cluster.followers())[0]);

  await using writer = startGrpcWriter(proxy.url);
  await writer.waitForWrites();
  await delay(STEP_MS);
  console.log(`\nA client writes through ${proxy.address} every 10 ms: ${writer.acknowledged.length} writes so far.`);

  console.log(`\nFreezing ${victim.name}, a follower. It still accepts connections, but answers nothing.`);
  const logged = proxy.log().length;
  const frozenAt = Date.now();
  victim.freeze();
  await writer.waitForWrites(5);
  await delay(STEP_MS);
  await writer.stop();
  console.log(`The proxy logged:\n${proxy.log().slice(logged).trimEnd().replace(/^/gm, "  ")}`);

  using client = new EtcdClient(proxy.url);
  const lost = await writer.lostKeys(client);
  console.log(`\nThe writer's longest pause: ${formatDuration(writer.longestGap(frozenAt).ms)}.`);
  console.log(
    `Writes acknowledged: ${writer.acknowledged.length}. Failed: ${writer.failures.length}. Lost: ${lost.length}.`,
  );
  if (lost.length > 0) throw new Error("etcd does not have every write that it acknowledged");
}

await buildUnlessGiven();
useScratchFolder();
try {
  await demo();
  console.log("\nEverything is stopped and its files are deleted.");
} catch (error) {
  console.error(`error: ${messageOf(error)}`);
  Deno.exit(1);
}
