import { setTimeout as delay } from "node:timers/promises";
import { formatDuration, formatSize } from "../../../lib/core/units.ts";
import { startFleet } from "../../../tests/rig/nodes.ts";
import { type Benchmark, type Figure, median } from "../figure.ts";
import { cpuPercent, residentBytes } from "../usage.ts";

const ORDERS = [[0, 1, 2], [2, 1, 0], [1, 2, 0], [0, 2, 1], [1, 0, 2], [2, 0, 1]];

export const benchmark: Benchmark = {
  title: "Three managed nodes",
  async run({ quick }): Promise<Figure[]> {
    await using fleet = await startFleet(3);
    const { machines } = fleet;
    const times: number[] = [];
    for (const order of quick ? ORDERS.slice(0, 1) : ORDERS) {
      for (const machine of machines) await machine.wipe();
      for (const index of order.slice(0, -1)) await machines[index].up(machines).waitForLog("waiting");
      const startedAt = performance.now();
      machines[order[2]].up(machines);
      await fleet.waitHealthy(machines);
      times.push(performance.now() - startedAt);
    }
    const [nodes, members] = [machines.map(({ child }) => child!.pid), machines.map(({ etcdPid }) => etcdPid)];
    // Starting up is not idling.
    await delay(quick ? 1000 : 40_000);
    const cpu = await cpuPercent([...nodes, ...members], quick ? 3000 : 20_000);
    const memory = (pids: number[]): number => Math.max(...pids.map(residentBytes));
    const share = (percents: number[]): string => `${Math.max(...percents).toFixed(1)} %`;
    return [{
      measure: "from the last node's start until the cluster is healthy",
      quorate: `${formatDuration(median(times))} (${formatDuration(Math.max(...times))})`,
      peers: {},
      target: "at most 15 s",
      met: Math.max(...times) <= 15_000,
    }, {
      measure: "idle: resident memory of the largest",
      quorate: formatSize(memory(nodes)),
      peers: { etcd: formatSize(memory(members)) },
      target: "at most 110 MB",
      met: memory(nodes) <= 110e6,
    }, { measure: "idle: share of a core", quorate: share(cpu.slice(0, 3)), peers: { etcd: share(cpu.slice(3)) } }];
  },
};
