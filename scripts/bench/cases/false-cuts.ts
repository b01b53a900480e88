import { setTimeout as delay } from "node:timers/promises";
import { startGrpcWriter } from "../../../tests/rig/client.ts";
import { type Cluster, startCluster } from "../../../tests/rig/cluster.ts";
import { quietWatch } from "../../../tests/rig/quiet.ts";
import { startHttpWriter } from "../../../tests/rig/writers.ts";
import type { Benchmark, Figure } from "../figure.ts";
import { AFTERMATH_MS, type Balancer, sideBySide, startBalancers } from "../rivals.ts";

const QUIET_CONNECTIONS = 6;

interface Scenario {
  measure: string;
  /** For each balancer: half write over HTTP and half over gRPC. */
  writers: number;
  pauseMs: number;
  act(cluster: Cluster, balancers: Balancer[]): Promise<void>;
}

function scenarios(quick: boolean): Scenario[] {
  const [loadMs, moves] = quick ? [2000, 1] : [15_000, 6];
  return [{
    measure: `saturating load for ${loadMs / 1000} s`,
    writers: 32,
    pauseMs: 0,
    act: () => delay(loadMs),
  }, {
    measure: `${moves} leader moves`,
    writers: 6,
    pauseMs: 10,
    async act(cluster) {
      for (let move = 0; move < moves; move++) {
        await cluster.moveLeader((await cluster.followers())[move % 2]);
        await delay(AFTERMATH_MS);
      }
    },
  }, {
    measure: "the balancer paused for 3 s",
    writers: 6,
    pauseMs: 10,
    async act(_, balancers) {
      for (const { child } of balancers) child.freeze();
      await delay(3000);
      for (const { child } of balancers) child.signal("SIGCONT");
    },
  }];
}

async function measure(cluster: Cluster, scenario: Scenario): Promise<Figure> {
  await using balancers = await startBalancers(cluster);
  await using stack = new AsyncDisposableStack();
  const clients = await Promise.all(balancers.map(async ({ name, url }) => ({
    name,
    quiet: await Promise.all(Array.from({ length: QUIET_CONNECTIONS }, async () => stack.use(await quietWatch(url)))),
    writers: Array.from(
      { length: scenario.writers },
      (_, index) => stack.use((index % 2 ? startGrpcWriter : startHttpWriter)(url, { pauseMs: scenario.pauseMs })),
    ),
  })));
  await Promise.all(clients.flatMap(({ writers }) => writers.map((writer) => writer.waitForWrites(20))));
  await scenario.act(cluster, balancers);
  await delay(AFTERMATH_MS);

  const cuts = Object.fromEntries(clients.map(({ name, quiet, writers }) => [name, {
    quiet: quiet.filter(({ closed }) => closed).length,
    // An error from etcd itself came over a connection that was still open.
    writing: writers.filter(({ failures }) => failures.some(({ error }) => !/etcdserver:|raft/.test(error))).length,
  }]));
  const proxy = balancers[0].proxy!;
  const stranded = await proxy.metric("quorate_proxy_cuts_total", { reason: "stranded" });
  const figure = sideBySide((name) =>
    `${cuts[name].quiet} of ${QUIET_CONNECTIONS} quiet, ${cuts[name].writing} of ${scenario.writers} writing`
  );
  return {
    measure: scenario.measure,
    ...figure,
    quorate: stranded > 0 ? `${figure.quorate} (${stranded} stranded by etcd)` : figure.quorate,
    target: "none, but for a write that etcd stranded",
    met: cuts.quorate.quiet === 0 && cuts.quorate.writing <= stranded &&
      await proxy.metric("quorate_proxy_cuts_total") === stranded,
  };
}

export const benchmark: Benchmark = {
  title: "No member fails: connections cut",
  async run({ quick }): Promise<Figure[]> {
    await using cluster = await startCluster();
    const figures: Figure[] = [];
    for (const scenario of scenarios(quick)) figures.push(await measure(cluster, scenario));
    return figures;
  },
};
