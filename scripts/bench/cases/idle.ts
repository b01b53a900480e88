import { setTimeout as delay } from "node:timers/promises";
import { formatSize } from "../../../lib/core/units.ts";
import { startCluster } from "../../../tests/rig/cluster.ts";
import { quietWatch } from "../../../tests/rig/quiet.ts";
import type { Benchmark, Figure } from "../figure.ts";
import { BALANCERS, sideBySide, startBalancers } from "../rivals.ts";
import { cpuPercent, residentBytes } from "../usage.ts";

export const benchmark: Benchmark = {
  title: "Idle: three TLS members and one client",
  async run({ quick }): Promise<Figure[]> {
    await using cluster = await startCluster({ tls: true });
    await using balancers = await startBalancers(cluster);
    using clients = new DisposableStack();
    for (const { url } of balancers) clients.use(await quietWatch(url, cluster.tls));
    const pids = balancers.map(({ child }) => child.pid);
    // Starting up is not idling.
    await delay(quick ? 1000 : 10_000);
    const cpu = await cpuPercent(pids, quick ? 3000 : 20_000);
    const memory = pids.map(residentBytes);
    return [{
      measure: "resident memory",
      ...sideBySide((name) => formatSize(memory[BALANCERS.indexOf(name)])),
      target: "at most 100 MB",
      met: memory[0] <= 100e6,
    }, {
      measure: "share of a core",
      ...sideBySide((name) => `${cpu[BALANCERS.indexOf(name)].toFixed(1)} %`),
      target: "at most 2 %",
      met: cpu[0] <= 2,
    }];
  },
};
