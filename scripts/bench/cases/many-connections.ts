import { setTimeout as delay } from "node:timers/promises";
import { formatSize } from "../../../lib/core/units.ts";
import { hostAndPort } from "../../../tests/rig/addresses.ts";
import { type Cluster, startCluster } from "../../../tests/rig/cluster.ts";
import type { Benchmark, Figure } from "../figure.ts";
import { memberInUse, pinnedWriter, stallMs, untilRandomPhase, untilResumed } from "../pinned.ts";
import { type BalancerName, BALANCERS, sideBySide, startBalancer } from "../rivals.ts";
import { Samples } from "../samples.ts";
import { descriptorLimit, residentBytes } from "../usage.ts";

const LIMIT_MS = 2000;
const OPENED_AT_ONCE = 50;
/** Where in the probes' cycle the fault falls moves a stall by about this much. */
const TOLERANCE_MS = 50;
const REQUEST = new TextEncoder().encode("GET /version HTTP/1.1\r\nHost: etcd\r\n\r\n");

/** Each carries one request first, so that the relay has used its buffers in both directions. */
async function openIdle(address: string, count: number, opened: DisposableStack): Promise<void> {
  const { host, port } = hostAndPort(address);
  const reply = new Uint8Array(1024);
  let left = count;
  await Promise.all(Array.from({ length: OPENED_AT_ONCE }, async () => {
    while (left-- > 0) {
      const socket = opened.use(await Deno.connect({ hostname: host, port }));
      await socket.write(REQUEST);
      if (await socket.read(reply) === null) throw new Error(`${address} refused one of ${count} connections`);
    }
  }));
}

async function measure(cluster: Cluster, name: BalancerName, count: number, samples: Samples): Promise<void> {
  await using balancer = await startBalancer(name, cluster, { sticky: true, maxConnections: count + 100 });
  const victim = balancer.proxy ? await memberInUse(cluster, balancer.proxy) : cluster.members[0];
  if (await cluster.leader() === victim) await cluster.moveLeader((await cluster.followers())[0]);
  using idle = new DisposableStack();
  const before = residentBytes(balancer.child.pid);
  await openIdle(balancer.address, count, idle);
  await delay(500);
  samples.add(["bytes", `${count}`, name], (residentBytes(balancer.child.pid) - before) / count);

  // It opens last, so a balancer that cuts connections in order reaches it last.
  await using writer = await pinnedWriter(balancer, victim, "gRPC");
  await untilRandomPhase([writer]);
  const faultAt = Date.now();
  victim.freeze();
  await untilResumed([writer], LIMIT_MS);
  samples.add([`${count}`, name], stallMs(writer, faultAt));
  victim.thaw();
  await cluster.waitHealthy();
}

export const benchmark: Benchmark = {
  title: "Many idle connections",
  async run({ quick }): Promise<Figure[]> {
    await using cluster = await startCluster();
    // A relay needs two descriptors for each; the gateway also holds two pipes.
    const affordable = (descriptors: number): number =>
      Math.floor((descriptorLimit() - 1000) / descriptors / 100) * 100;
    const [few, many] = quick ? [100, 1000] : [1000, Math.min(10_000, affordable(2))];
    const samples = new Samples();
    for (let repeat = 0; repeat < (quick ? 1 : 7); repeat++) {
      for (const count of [few, many]) {
        for (const name of BALANCERS) {
          // Only quorate's two stalls are compared with each other, which takes the repeats.
          if (name !== "quorate" && repeat > 0) continue;
          if (name === "etcd gateway" && count > affordable(6)) continue;
          await measure(cluster, name, count, samples);
        }
      }
    }
    const cells = (count: number, cell: (name: BalancerName) => string): Pick<Figure, "quorate" | "peers"> =>
      sideBySide((name) => samples.all(`${count}`, name).length > 0 ? cell(name) : "too few descriptors");
    const stall = (count: number): Figure => ({
      measure: `write stall when their member freezes, with ${count}: median (worst)`,
      ...cells(count, (name) => samples.seconds([`${count}`, name], LIMIT_MS)),
    });
    return [
      {
        measure: `resident memory for each of ${many}`,
        ...cells(many, (name) => formatSize(samples.median("bytes", `${many}`, name))),
        target: "at most 16 kB",
        met: samples.median("bytes", `${many}`, "quorate") <= 16_000,
      },
      stall(few),
      {
        ...stall(many),
        target: `no longer than with ${few}, give or take ${TOLERANCE_MS} ms`,
        met: samples.median(`${many}`, "quorate") <= samples.median(`${few}`, "quorate") + TOLERANCE_MS,
      },
    ];
  },
};
