// Starts three etcd members and the proxy, writes through it, and freezes the member in use: deno task demo
import { dirname } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { messageOf } from "../lib/core/errors.ts";
import { formatDuration } from "../lib/core/units.ts";
import { startCluster } from "../tests/rig/cluster.ts";
import { memberInUse, waitAllHealthy } from "../tests/rig/proxy-view.ts";
import { startProxy } from "../tests/rig/proxy.ts";
import { startHttpWriter } from "../tests/rig/writers.ts";
import { buildUnlessGiven } from "./build/binary.ts";
import { type EtcdRelease, etcdRelease, releaseIn } from "./tools/etcd.ts";
import { useScratchFolder } from "./tools/scratch.ts";
import { onPath } from "./tools/store.ts";

/** Time to read each step, and for the writer to get going. */
const STEP_MS = 1500;

/** Debian's takes seconds to fetch, and building one from Go modules takes minutes. */
function quickestEtcd(): Promise<EtcdRelease> {
  return etcdRelease("3.5").catch(() => {
    const installed = onPath("etcdctl") && onPath("etcd");
    return installed ? releaseIn(dirname(installed)) : etcdRelease("3.7");
  });
}

async function demo(): Promise<void> {
  await using cluster = await startCluster({ release: await quickestEtcd() });
  console.log(`Started etcd ${cluster.release.version}:`);
  for (const { name, clientUrl, pid } of cluster.members) console.log(`  ${name}  ${clientUrl}  pid ${pid}`);

  const flags = ["--endpoints", cluster.members[0].host];
  await using proxy = await startProxy(flags);
  console.log(`\n$ quorate proxy ${flags.join(" ")} --listen ${proxy.address}  # pid ${proxy.pid}`);
  await waitAllHealthy(proxy, cluster.members);
  const victim = await memberInUse(proxy, cluster);
  console.log(`From that one endpoint it found all three members, and it sends its clients to ${victim.name}.`);
  // A frozen leader would add etcd's own election, a second or two, to the pause.
  if (await cluster.leader() === victim) await cluster.moveLeader((await cluster.followers())[0]);

  await using writer = startHttpWriter(proxy.url);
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

  const lost = await writer.lostKeys({
    async range(prefix: string): Promise<{ key: string }[]> {
      const { stdout } = await cluster.etcdctl(["get", "--prefix", "--keys-only", prefix], { endpoints: [proxy.url] });
      return stdout.split("\n").map((key) => ({ key }));
    },
  });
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
