// Whether short leases outlive a leader that goes silent.
import { setTimeout as delay } from "node:timers/promises";
import { EtcdClient, type Lease } from "../../../tests/rig/client.ts";
import { type Cluster, startCluster } from "../../../tests/rig/cluster.ts";
import { waitAllHealthy } from "../../../tests/rig/proxy-view.ts";
import { until } from "../../../tests/rig/wait.ts";
import type { Benchmark, Figure } from "../figure.ts";
import { startBalancer } from "../rivals.ts";
import { Samples } from "../samples.ts";

const TTL_S = 9;
/** Their renewals are spread evenly over the third of the TTL that lies between two. */
const HOLDERS = 3;

/** The balancers are new each time, so that none remembers the last fault. */
async function measure(cluster: Cluster, lost: Samples): Promise<void> {
  await using stack = new AsyncDisposableStack();
  const quorate = stack.use(await startBalancer("quorate", cluster, { plain: true }));
  const haproxy = stack.use(await startBalancer("HAProxy", cluster, { plain: true }));
  await waitAllHealthy(quorate.proxy!, cluster.members);
  const leases = new Map<Lease, string>();
  for (let holder = 0; holder < HOLDERS; holder++, await delay(1000 * TTL_S / 3 / HOLDERS)) {
    for (const { name, url } of [quorate, haproxy]) {
      leases.set(await stack.use(new EtcdClient(url)).holdLease(crypto.randomUUID(), TTL_S), name);
    }
  }
  await cluster.network.blackHole(await cluster.leader());
  // An answer may have been on its way.
  await delay(100);
  await Promise.all([...leases].map(async ([lease, name]) => {
    const { renewals } = lease;
    await until("a renewal or a loss", () => lease.lost || lease.renewals > renewals);
    lost.add([name], lease.lost ? 1 : 0);
  }));
  await cluster.network.heal();
  await cluster.waitHealthy();
}

export const benchmark: Benchmark = {
  title: `A leader is black-holed: leases of ${TTL_S} s that are lost, on the plain socket`,
  async run({ quick }): Promise<Figure[]> {
    await using cluster = await startCluster({ size: 3, tls: true });
    const [lost, times] = [new Samples(), quick ? 2 : 20];
    for (let time = 0; time < times; time++) await measure(cluster, lost);
    const cell = (name: string): string => `${lost.sum(name)} of ${lost.all(name).length}`;
    const peers = { HAProxy: cell("HAProxy") };
    return [{
      measure: `${times} leaders`,
      quorate: cell("quorate"),
      peers,
      target: "none",
      met: lost.sum("quorate") === 0,
    }];
  },
};
