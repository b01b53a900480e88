import { setTimeout as delay } from "node:timers/promises";
import { type Cluster, startCluster } from "../../../tests/rig/cluster.ts";
import { quietSocket } from "../../../tests/rig/quiet.ts";
import { quorate } from "../../../tests/rig/quorate.ts";
import type { Benchmark, Figure } from "../figure.ts";
import { type Balancer, type BalancerName, startBalancer } from "../rivals.ts";
import { Samples } from "../samples.ts";
import { cpuPercent } from "../usage.ts";

const DRAIN_TARGET_MS = 2000;

/** Each has one client, since quorate probes a member quickly only while it carries connections. */
async function startFleet(name: BalancerName, cluster: Cluster, size: number): Promise<Balancer[] & AsyncDisposable> {
  await using stack = new AsyncDisposableStack();
  const fleet: Balancer[] = [];
  while (fleet.length < size) fleet.push(stack.use(await startBalancer(name, cluster)));
  for (const { address } of fleet) stack.use(await quietSocket(address));
  const running = stack.move();
  return Object.assign(fleet, { [Symbol.asyncDispose]: () => running.disposeAsync() });
}

async function etcdCost(cluster: Cluster, ms: number): Promise<string> {
  await delay(ms / 3);
  const shares = await cpuPercent(cluster.members.map(({ pid }) => pid), ms);
  return `${shares.reduce((sum, share) => sum + share).toFixed(1)} %`;
}

/** The time of the whole command, which returns once every proxy has acknowledged. */
async function drainMs(cluster: Cluster, fleet: Balancer[], repeat: number): Promise<number> {
  const { id } = (await cluster.followers())[repeat % 2];
  const maintenance = async (verb: string): Promise<void> => {
    const { code, stderr } = await quorate(["maintenance", verb, id, ...cluster.quorateFlags]);
    if (code !== 0) throw new Error(`maintenance ${verb} failed: ${stderr}`);
  };
  const startedAt = performance.now();
  await maintenance("begin");
  const tookMs = performance.now() - startedAt;
  for (const { proxy } of fleet) {
    const { members } = await proxy!.status<{ members: { id: string; drained: boolean; inUse: boolean }[] }>();
    const member = members.find((member) => member.id === id)!;
    if (!member.drained || member.inUse) throw new Error("maintenance begin returned before a proxy had drained");
  }
  await maintenance("end");
  return tookMs;
}

export const benchmark: Benchmark = {
  title: "A fleet on one cluster, all on this machine",
  async run({ quick }): Promise<Figure[]> {
    const [size, windowMs, repeats] = quick ? [5, 1500, 1] : [50, 6000, 3];
    await using cluster = await startCluster();
    const peers: Record<string, string> = { "no balancer": await etcdCost(cluster, windowMs) };
    {
      await using _fleet = await startFleet("HAProxy", cluster, size);
      peers.HAProxy = await etcdCost(cluster, windowMs);
    }
    await using fleet = await startFleet("quorate", cluster, size);
    const cost = await etcdCost(cluster, windowMs);
    const drains = new Samples();
    for (let repeat = 0; repeat < repeats; repeat++) drains.add([], await drainMs(cluster, fleet, repeat));
    return [{
      measure: `etcd's three members together, under ${size} balancers: share of a core`,
      quorate: cost,
      peers,
    }, {
      measure: `maintenance begin, until all ${size} have acknowledged: median (worst)`,
      quorate: drains.seconds([], Infinity),
      peers: {},
      target: "at most 2 s",
      met: drains.worst() <= DRAIN_TARGET_MS,
    }];
  },
};
