// A healthy member can be silent for a moment: TCP resends a lost packet after 200 ms, and a large delete holds reads.
import { setTimeout as delay } from "node:timers/promises";
import { type Apiserver, startApiserver } from "../../../tests/rig/apiserver.ts";
import { EtcdClient, fill } from "../../../tests/rig/client.ts";
import type { Cluster } from "../../../tests/rig/cluster.ts";
import { memberInUse, waitAllHealthy } from "../../../tests/rig/proxy-view.ts";
import { type RunningProxy, startProxy } from "../../../tests/rig/proxy.ts";
import { type QuietConnection, quietWatch } from "../../../tests/rig/quiet.ts";
import { until } from "../../../tests/rig/wait.ts";
import { apiserverCrowd, type Crowd, goCrowd, pacedPause, underLoad } from "../crowd.ts";
import type { Benchmark, Figure } from "../figure.ts";
import { onEachPort } from "../ports.ts";
import { AFTERMATH_MS, startBalancer } from "../rivals.ts";

const CUTS = "quorate_proxy_cuts_total";
const QUIET_CONNECTIONS = 2;
const LOSS = 0.01;
const VALUE_BYTES = 100;

interface Scenario {
  name: string;
  times: number;
  writing: boolean;
  /** Not where one packet is lost, which could then be HAProxy's. */
  besideHaproxy: boolean;
  prepare?(): Promise<void>;
  act(time: number): Promise<unknown>;
}

interface Clients {
  quiet: QuietConnection[];
  crowds: Crowd[];
}

function scenarios(cluster: Cluster, proxy: RunningProxy, quick: boolean): Scenario[] {
  const { network } = cluster;
  const [drops, lossMs, deletes, keys] = quick ? [1, 2000, 1, 5000] : [50, 300_000, 3, 100_000];
  const doomed = (time: number): string => `/doomed/${time}/`;
  async function dropOne(): Promise<void> {
    await network.dropOnePacket(await memberInUse(proxy, cluster));
    await until("a packet to be dropped", () => network.dropped());
  }
  return [
    // With no writers the packet is nearly always a probe's, and with them mostly a client's.
    { name: "one lost packet, no writers", times: drops, writing: false, besideHaproxy: false, act: dropOne },
    { name: "one lost packet", times: drops, writing: true, besideHaproxy: false, act: dropOne },
    {
      name: `${LOSS * 100} % loss for ${lossMs / 1000} s`,
      times: 1,
      writing: true,
      besideHaproxy: true,
      async act() {
        await network.losePackets(cluster.members, LOSS);
        await delay(lossMs);
        console.error(`  ${await network.dropped()} packets were lost`);
      },
    },
    {
      name: `a delete of ${keys} keys`,
      times: deletes,
      writing: true,
      besideHaproxy: true,
      async prepare() {
        for (let time = 0; time < deletes; time++) {
          await fill(cluster, keys * VALUE_BYTES, { prefix: doomed(time), valueBytes: VALUE_BYTES });
        }
      },
      act: (time) => cluster.etcdctl(["del", "--prefix", doomed(time), "--command-timeout=60s"]),
    },
  ];
}

function quietCuts({ quiet }: Clients): number {
  return quiet.filter(({ closed }) => closed).length;
}

function describe(clients: Clients): string {
  return [
    `${quietCuts(clients)} of ${QUIET_CONNECTIONS} quiet cut`,
    ...clients.crowds.map((crowd) => `${crowd.name} ${crowd.describeFailures()}`),
  ].join("; ");
}

async function measure(cluster: Cluster, proxy: RunningProxy, api: Apiserver, scenario: Scenario): Promise<Figure> {
  await scenario.prepare?.();
  await waitAllHealthy(proxy, cluster.members);
  const cutsBefore = await proxy.metric(CUTS);
  await using stack = new AsyncDisposableStack();
  async function connect(url: string, name?: string): Promise<Clients> {
    const quiet: QuietConnection[] = [];
    while (quiet.length < QUIET_CONNECTIONS) quiet.push(stack.use(await quietWatch(url, cluster.tls)));
    if (!scenario.writing) return { quiet, crowds: [] };
    return { quiet, crowds: [stack.use(goCrowd(stack.use(new EtcdClient(url, cluster.tls)), pacedPause, name))] };
  }
  const haproxy = scenario.besideHaproxy && stack.use(await startBalancer("HAProxy", cluster, { sticky: true }));
  const theirs = haproxy ? await connect(haproxy.url, "Go client behind HAProxy") : undefined;
  const ours = await connect(proxy.url);
  if (scenario.writing) ours.crowds.push(stack.use(apiserverCrowd(api, pacedPause)));

  await underLoad([...ours.crowds, ...theirs?.crowds ?? []], scenario.name, scenario.times, async (time) => {
    await scenario.act(time);
    await cluster.network.heal();
    await delay(AFTERMATH_MS);
  });
  const cuts = await proxy.metric(CUTS) - cutsBefore;
  if (cuts > 0) console.error((await proxy.metrics()).split("\n").filter((line) => line.startsWith(CUTS)).join("\n"));
  return {
    measure: `${scenario.times} × ${scenario.name}`,
    quorate: `${cuts} cut by its own count; ${describe(ours)}`,
    peers: theirs ? { HAProxy: describe(theirs) } : {},
    target: "none cut",
    met: cuts === 0 && quietCuts(ours) === 0,
  };
}

async function* measureAll(cluster: Cluster, quick: boolean): AsyncGenerator<Figure> {
  await using proxy = await startProxy(cluster);
  await using api = await startApiserver({ etcdUrl: proxy.url, tls: cluster.tls });
  for (const scenario of scenarios(cluster, proxy, quick)) yield await measure(cluster, proxy, api, scenario);
}

export const benchmark: Benchmark = {
  title: "Lost packets and a large delete: connections cut, and failed writes",
  run: ({ quick }) => onEachPort(quick, (cluster) => measureAll(cluster, quick)),
};
