// The rate of gRPC calls to a real member, through quorate and through HAProxy.
import { base64, EtcdClient } from "../../../tests/rig/client.ts";
import type { Cluster } from "../../../tests/rig/cluster.ts";
import { memberInUse } from "../../../tests/rig/proxy-view.ts";
import { type Benchmark, type Figure, LEVEL, thousands } from "../figure.ts";
import { onEachPort } from "../ports.ts";
import { type BalancerName, startBalancer } from "../rivals.ts";
import { inTurns, Samples } from "../samples.ts";
import { cpuMs } from "../usage.ts";

const LOOPS = 64;
const KEY = "/rate";
const CALLS: Record<string, object> = {
  "puts": { op: "put", key: KEY, value: base64("x".repeat(256)) },
  "linearizable gets": { op: "get", key: KEY },
};

async function* measureListener(cluster: Cluster, plain: boolean, quick: boolean): AsyncGenerator<Figure> {
  const [rounds, roundMs] = quick ? [1, 200] : [21, 400];
  await using quorate = await startBalancer("quorate", cluster, { plain });
  const member = await memberInUse(quorate.proxy!, cluster);
  await using haproxy = await startBalancer("HAProxy", cluster, { plain, members: [member] });
  using stack = new DisposableStack();
  const routes = [quorate, haproxy].map(({ name, url, child }) => (
    { name, pid: child.pid, client: stack.use(new EtcdClient(url, plain ? undefined : cluster.tls)) }
  ));
  for (const [calls, call] of Object.entries(CALLS)) {
    const samples = new Samples();
    for (const { route: { name, pid, client }, warmUp } of inTurns(routes, rounds)) {
      const cpuBefore = cpuMs(pid);
      const { calls: done, seconds } = await client.repeat(call, LOOPS, roundMs);
      // A leader and a follower answer at different rates.
      if (await client.memberId() !== member.id) throw new Error(`${name} left ${member.name} during the rounds`);
      if (warmUp) continue;
      samples.add([name], done / seconds);
      samples.add([name, "cpu"], (cpuMs(pid) - cpuBefore) / 10 / seconds);
    }
    const cell = (name: BalancerName): string =>
      `${thousands(samples.median(name))} (${Math.round(samples.median(name, "cpu"))} %)`;
    const ratio = samples.median("quorate") / samples.median("HAProxy");
    yield {
      measure: `${plain ? "--plain-listen" : "TLS passed through"}: ${calls}/s`,
      quorate: cell("quorate"),
      peers: { HAProxy: cell("HAProxy") },
      target: `at least ${LEVEL} of HAProxy's rate (is ${ratio.toFixed(2)})`,
      met: ratio >= LEVEL,
    };
  }
}

export const benchmark: Benchmark = {
  title: `gRPC calls, ${LOOPS} at a time over one Go client: median of rounds (and the relay's share of a core)`,
  run: ({ quick }) =>
    onEachPort(quick, async function* (cluster) {
      for (const plain of [false, true]) yield* measureListener(cluster, plain, quick);
    }),
};
