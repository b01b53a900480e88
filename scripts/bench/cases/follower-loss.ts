import { setTimeout as delay } from "node:timers/promises";
import type { EtcdClient, Watch } from "../../../tests/rig/client.ts";
import { type Cluster, startCluster } from "../../../tests/rig/cluster.ts";
import type { Member } from "../../../tests/rig/member.ts";
import { until } from "../../../tests/rig/wait.ts";
import type { Writer } from "../../../tests/rig/writers.ts";
import type { Benchmark, Figure } from "../figure.ts";
import { memberInUse, pinnedClient, pinnedWriter, stallMs, untilRandomPhase, untilResumed } from "../pinned.ts";
import { sideBySide, startBalancers } from "../rivals.ts";
import { Samples } from "../samples.ts";

const LIMIT_MS = 2000;
const WATCHED = "/watched";
const FAULTS: Record<string, (cluster: Cluster, member: Member) => void | Promise<void>> = {
  "frozen": (_, member) => member.freeze(),
  "black-holed": (cluster, member) => cluster.network.blackHole(member),
  "isolated": (cluster, member) => cluster.network.isolate(member),
};

const CALL_EVERY_MS = 10;
const MEASURES = ["an HTTP writer resumes", "new gRPC calls resume", "a watch resumes", "gRPC calls in flight end"];

/** Makes calls at a steady pace from the fault on. Gives the last three of `MEASURES`. */
async function callThrough(client: EtcdClient, watch: Watch, faultAt: number): Promise<number[]> {
  let [resumedMs, watchedMs, endedMs, open] = [Infinity, Infinity, 0, 0];
  const sinceMs = (): number => Date.now() - faultAt;
  const seen = watch.events.length;
  while (sinceMs() < LIMIT_MS && (open > 1 || resumedMs + watchedMs === Infinity)) {
    if (resumedMs === Infinity) {
      open++;
      client.put(WATCHED, "value").then(() => resumedMs = Math.min(resumedMs, sinceMs()), () => {})
        .finally(() => [open, endedMs] = [open - 1, sinceMs()]);
    }
    await delay(CALL_EVERY_MS / 2);
    if (watch.events.length > seen) watchedMs = Math.min(watchedMs, sinceMs());
    await delay(CALL_EVERY_MS / 2);
  }
  await until("the calls to end", () => open === 0, { timeoutMs: 100 }).catch(() => endedMs = Infinity);
  return [resumedMs, watchedMs, endedMs];
}

/** The balancers are new each time, so that none remembers the last fault. All three meet the same one. */
async function measure(cluster: Cluster, fault: string, stalls: Samples): Promise<void> {
  await using balancers = await startBalancers(cluster);
  const victim = await memberInUse(cluster, balancers[0].proxy!);
  if (await cluster.leader() === victim) await cluster.moveLeader((await cluster.followers())[0]);
  await using stack = new AsyncDisposableStack();
  const clients: { name: string; writer: Writer; client: EtcdClient; watch: Watch }[] = [];
  for (const balancer of balancers) {
    const writer = stack.use(await pinnedWriter(balancer, victim, "HTTP"));
    const client = stack.use(await pinnedClient(balancer, victim));
    clients.push({ name: balancer.name, writer, client, watch: await client.watch(WATCHED) });
  }
  const writers = clients.map(({ writer }) => writer);
  await untilRandomPhase(writers);
  await FAULTS[fault](cluster, victim);
  const faultAt = Date.now();
  const calling = clients.map(({ client, watch }) => callThrough(client, watch, faultAt));
  await untilResumed(writers, LIMIT_MS);
  for (const [index, { name, writer }] of clients.entries()) {
    const times = [stallMs(writer, faultAt), ...await calling[index]];
    MEASURES.forEach((measure, at) => stalls.add([fault, measure, name], times[at]));
  }
  victim.thaw();
  await cluster.network.heal();
  await cluster.waitHealthy();
}

export const benchmark: Benchmark = {
  title: "A follower goes silent: the time until it is over for a client, median (worst)",
  async run({ quick }): Promise<Figure[]> {
    await using cluster = await startCluster();
    const stalls = new Samples();
    for (let repeat = 0; repeat < (quick ? 1 : 7); repeat++) {
      for (const fault of Object.keys(FAULTS)) await measure(cluster, fault, stalls);
    }
    return Object.keys(FAULTS).flatMap((fault) =>
      MEASURES.map((measure) => {
        const ratio = stalls.median(fault, measure, "quorate") / stalls.median(fault, measure, "HAProxy");
        const [share, worstMs] = measure === MEASURES.at(-1) ? [1, 1000] : [0.3, 500];
        return {
          measure: `${fault}: ${measure}`,
          ...sideBySide((name) => stalls.seconds([fault, measure, name], LIMIT_MS)),
          target: `worst at most ${worstMs / 1000} s; median at most ${share} of HAProxy's (is ${ratio.toFixed(2)})`,
          met: stalls.worst(fault, measure, "quorate") <= worstMs && ratio <= share,
        };
      })
    );
  },
};
