import { join } from "node:path";
import { formatDuration } from "../../../lib/core/units.ts";
import { startApiserver, startConfigMapWriter } from "../../../tests/rig/apiserver.ts";
import { asideOf, DAMAGE_TARGET, DAMAGES } from "../../../tests/rig/damage.ts";
import { startFleet } from "../../../tests/rig/nodes.ts";
import { until } from "../../../tests/rig/wait.ts";
import type { Benchmark, Figure } from "../figure.ts";

const TARGET_MS = 60_000;

async function measure(name: string): Promise<Figure> {
  await using fleet = await startFleet(3);
  const { machines, machines: [first, , victim] } = fleet;
  await fleet.form(machines);
  await using api = await startApiserver({ etcdUrl: first.plainUrl });
  await using writer = startConfigMapWriter(api, { pauseMs: 25 });
  using client = victim.client();
  await client.put("balance", DAMAGE_TARGET);
  await victim.child!.stop(TARGET_MS);
  DAMAGES[name](join(victim.dir, "etcd/member"));

  const startedAt = performance.now();
  victim.start();
  await until("the data to be moved aside", () => asideOf(victim).length > 0, { timeoutMs: 2 * TARGET_MS });
  await fleet.waitHealthy(machines);
  const ms = performance.now() - startedAt;
  await writer.waitForWrites(2);
  const { failures, acknowledged } = writer;
  return {
    measure: name,
    quorate: `${formatDuration(ms)}; ${failures.length} of ${failures.length + acknowledged.length} writes failed`,
    peers: {},
    target: `at most ${formatDuration(TARGET_MS)}, and no failed write`,
    met: ms <= TARGET_MS && failures.length === 0,
  };
}

export const benchmark: Benchmark = {
  title: "One of three nodes starts with damaged data, under kube-apiserver: the time until all are healthy",
  async run({ quick }): Promise<Figure[]> {
    const figures: Figure[] = [];
    for (const name of Object.keys(DAMAGES).slice(0, quick ? 1 : undefined)) figures.push(await measure(name));
    return figures;
  },
};
