import { type Cluster, startCluster } from "../../../tests/rig/cluster.ts";
import type { Member } from "../../../tests/rig/member.ts";
import type { Writer } from "../../../tests/rig/writers.ts";
import type { Benchmark, Figure } from "../figure.ts";
import { memberInUse, pinnedWriter, PROTOCOLS, stallMs, untilRandomPhase, untilResumed } from "../pinned.ts";
import { sideBySide, startBalancers } from "../rivals.ts";
import { Samples } from "../samples.ts";

const LIMIT_MS = 2000;
const FAULTS: Record<string, (cluster: Cluster, member: Member) => void | Promise<void>> = {
  "frozen": (_, member) => member.freeze(),
  "black-holed": (cluster, member) => cluster.network.blackHole(member),
  "isolated": (cluster, member) => cluster.network.isolate(member),
};

/** The balancers are new each time, so that none remembers the last fault. All three meet the same one. */
async function measure(cluster: Cluster, fault: string, stalls: Samples): Promise<void> {
  await using balancers = await startBalancers(cluster);
  const victim = await memberInUse(cluster, balancers[0].proxy!);
  if (await cluster.leader() === victim) await cluster.moveLeader((await cluster.followers())[0]);
  const writers = new Map<Writer, string[]>();
  await using stack = new AsyncDisposableStack();
  for (const balancer of balancers) {
    for (const protocol of PROTOCOLS) {
      writers.set(stack.use(await pinnedWriter(balancer, victim, protocol)), [fault, protocol, balancer.name]);
    }
  }
  await untilRandomPhase([...writers.keys()]);
  const faultAt = Date.now();
  await FAULTS[fault](cluster, victim);
  await untilResumed([...writers.keys()], LIMIT_MS);
  for (const [writer, labels] of writers) stalls.add(labels, stallMs(writer, faultAt));
  victim.thaw();
  await cluster.network.heal();
  await cluster.waitHealthy();
}

export const benchmark: Benchmark = {
  title: "A follower goes silent: longest write stall, median (worst)",
  async run({ quick }): Promise<Figure[]> {
    await using cluster = await startCluster();
    const stalls = new Samples();
    for (let repeat = 0; repeat < (quick ? 1 : 7); repeat++) {
      for (const fault of Object.keys(FAULTS)) await measure(cluster, fault, stalls);
    }
    return Object.keys(FAULTS).flatMap((fault) =>
      PROTOCOLS.map((protocol) => {
        const ratio = stalls.median(fault, protocol, "quorate") / stalls.median(fault, protocol, "HAProxy");
        return {
          measure: `${fault}, ${protocol} writer`,
          ...sideBySide((name) => stalls.seconds([fault, protocol, name], LIMIT_MS)),
          target: `worst at most 0.5 s; median at most 0.3 of HAProxy's (is ${ratio.toFixed(2)})`,
          met: stalls.worst(fault, protocol, "quorate") <= 500 && ratio <= 0.3,
        };
      })
    );
  },
};
