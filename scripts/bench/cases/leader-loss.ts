import { type Cluster, startCluster } from "../../../tests/rig/cluster.ts";
import type { QuietConnection } from "../../../tests/rig/quiet.ts";
import { until } from "../../../tests/rig/wait.ts";
import type { Writer } from "../../../tests/rig/writers.ts";
import type { Benchmark, Figure } from "../figure.ts";
import {
  memberInUse,
  pinnedWatch,
  pinnedWriter,
  PROTOCOLS,
  resumedAt,
  untilRandomPhase,
  untilResumed,
} from "../pinned.ts";
import { sideBySide, startBalancers } from "../rivals.ts";
import { Samples } from "../samples.ts";

const LIMIT_MS = 2000;
const QUIET_CONNECTIONS = 4;
const ROLES = ["the leader", "a follower"] as const;

/** From etcd's own log, which is exact where polling would be late. */
function electionEnd(cluster: Cluster, since: number): Promise<number> {
  return until("a new leader", () =>
    cluster.members
      .flatMap((member) => [...member.log().matchAll(/"ts":"([^"]+)".*became leader at term/g)])
      .map((match) => Date.parse(match[1])).find((at) => at > since));
}

async function measure(cluster: Cluster, role: typeof ROLES[number], samples: Samples): Promise<void> {
  await using balancers = await startBalancers(cluster);
  const member = await memberInUse(cluster, balancers[0].proxy!);
  const leader = role === "the leader" ? member : cluster.members.find((other) => other !== member)!;
  await cluster.moveLeader(leader);
  const writers = new Map<Writer, string[]>();
  const quiet = new Map<QuietConnection, string>();
  await using stack = new AsyncDisposableStack();
  for (const balancer of balancers) {
    for (const protocol of PROTOCOLS) {
      writers.set(stack.use(await pinnedWriter(balancer, member, protocol)), [role, protocol, balancer.name]);
    }
    for (let count = 0; member !== leader && count < QUIET_CONNECTIONS; count++) {
      quiet.set(stack.use(await pinnedWatch(balancer, member)), balancer.name);
    }
  }
  await untilRandomPhase([...writers.keys()]);
  const faultAt = Date.now();
  leader.freeze();
  const electedAt = await electionEnd(cluster, faultAt);
  await untilResumed([...writers.keys()], LIMIT_MS);
  samples.add(["election"], electedAt - faultAt);
  for (const [writer, labels] of writers) samples.add(labels, resumedAt(writer, faultAt) - electedAt);
  for (const [connection, name] of quiet) samples.add(["cut", name], connection.closed ? 1 : 0);
  leader.thaw();
  await cluster.waitHealthy();
}

export const benchmark: Benchmark = {
  title: "The leader is frozen: median (worst)",
  async run({ quick }): Promise<Figure[]> {
    await using cluster = await startCluster();
    const samples = new Samples();
    for (let repeat = 0; repeat < (quick ? 1 : 5); repeat++) {
      for (const role of ROLES) await measure(cluster, role, samples);
    }
    return [
      { measure: "etcd's election", ...sideBySide(() => samples.seconds(["election"], Infinity)) },
      ...ROLES.flatMap((role) =>
        PROTOCOLS.map((protocol) => ({
          measure: `from its end until writes resume, ${protocol} writer on ${role}`,
          ...sideBySide((name) => samples.seconds([role, protocol, name], LIMIT_MS)),
          target: "worst at most 0.5 s",
          met: samples.worst(role, protocol, "quorate") <= 500,
        }))
      ),
      {
        measure: "quiet connections to a healthy member that were cut",
        ...sideBySide((name) => `${samples.sum("cut", name)} of ${samples.all("cut", name).length}`),
        target: "none",
        met: samples.sum("cut", "quorate") === 0,
      },
    ];
  },
};
