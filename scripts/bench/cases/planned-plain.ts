// What clients that never pause notice of planned work, when the proxy adds TLS and so can move them.
import { type Apiserver, CONFIG_MAPS, startApiserver } from "../../../tests/rig/apiserver.ts";
import { EtcdClient, type Lease } from "../../../tests/rig/client.ts";
import type { Cluster } from "../../../tests/rig/cluster.ts";
import { memberInUse, waitAllHealthy } from "../../../tests/rig/proxy-view.ts";
import { type RunningProxy, startProxy } from "../../../tests/rig/proxy.ts";
import { until } from "../../../tests/rig/wait.ts";
import { apiserverCrowd, type Crowd, GO_PREFIX, goCrowd, underLoad, WRITERS } from "../crowd.ts";
import type { Benchmark, Figure } from "../figure.ts";
import { defragWithQuorate, removeWithQuorate, restartWithQuorate } from "../operations.ts";
import { onEachPort } from "../ports.ts";

const LEASE_SECONDS = 5;
const CATCH_UP_MS = 10_000;
const LOG_CONTEXT_MS = 5000;

interface Operation {
  name: string;
  times: number;
  act(): Promise<unknown>;
}

/** Says how a watch fell short of showing each acknowledged write once, if it did. */
async function watchFault(
  crowd: Crowd,
  watch: { closed?: { reason: string } },
  seen: () => string[],
): Promise<string | undefined> {
  const acknowledged = new Set(crowd.acknowledged);
  const missed = (): number => acknowledged.difference(new Set(seen())).size;
  await until("the watch", () => watch.closed || missed() === 0, { timeoutMs: CATCH_UP_MS }).catch(() => {});
  const repeated = seen().length - new Set(seen()).size;
  if (!watch.closed && missed() === 0 && repeated === 0) return undefined;
  const ending = watch.closed ? ` and ended (${watch.closed.reason})` : "";
  return `${crowd.name}'s watch missed ${missed()}, repeated ${repeated}${ending}`;
}

/** Only a renewal after the work shows that the lease has outlived it. */
async function leaseFault(lease: Lease): Promise<string | undefined> {
  const { renewals } = lease;
  await until("a renewal", () => lease.lost || lease.renewals > renewals);
  return lease.lost?.reason;
}

/** A failure is rare, and the log that explains it goes with the run. */
function printLogAround(proxy: RunningProxy, at: number): void {
  const near = (line: string): boolean => Math.abs(Date.parse(line.split(" ")[0]) - at) < LOG_CONTEXT_MS;
  for (const line of proxy.log().split("\n").filter(near)) console.error(`    ${line}`);
}

async function measure(proxy: RunningProxy, api: Apiserver, { name, times, act }: Operation): Promise<Figure> {
  using client = new EtcdClient(proxy.plainUrl);
  using lease = await client.holdLease("/held", LEASE_SECONDS);
  using goWatch = await client.watch(GO_PREFIX);
  using apiWatch = await api.watch(CONFIG_MAPS);
  await using apiWriters = apiserverCrowd(api, 0);
  await using goWriters = goCrowd(client, 0);
  const crowds = [apiWriters, goWriters];
  await underLoad(crowds, name, times, act);
  printLogAround(proxy, Math.min(...crowds.map(({ firstFailedAt }) => firstFailedAt)));

  const created = (): string[] =>
    apiWatch.events.filter(({ type }) => type === "ADDED").map(({ object }) => object.metadata.name);
  const faults = (await Promise.all([
    leaseFault(lease),
    watchFault(goWriters, goWatch, () => goWatch.events.map(({ value }) => value)),
    watchFault(apiWriters, apiWatch, created),
  ])).filter((fault) => fault !== undefined);
  for (const { type, object } of apiWatch.events) {
    if (type === "ERROR") console.error(`  ${name}, kube-apiserver's watch: ${object.message}`);
  }
  return {
    measure: `${times} × ${name}`,
    quorate: [
      ...crowds.map((crowd) => `${crowd.name} ${crowd.describeFailures()}`),
      ...(faults.length > 0 ? faults : ["lease held, watches whole"]),
    ].join("; "),
    peers: {},
    target: "no failed request, lost lease or gap in a watch",
    met: faults.length === 0 && crowds.every(({ failed }) => failed === 0),
  };
}

/** Keeps the database and kube-apiserver's cache from growing over the whole run. */
async function forgetWrites(cluster: Cluster, api: Apiserver): Promise<void> {
  using client = new EtcdClient(cluster.endpoints, cluster.tls);
  await client.deletePrefix("/registry/configmaps/default/");
  await until("an empty list", async () => (await api.request("GET", CONFIG_MAPS)).body.items.length === 0);
  await cluster.etcdctl(["compact", "--physical", `${(await client.status()).revision}`, "--command-timeout=60s"]);
}

async function* measureAll(cluster: Cluster, quick: boolean): AsyncGenerator<Figure> {
  await using proxy = await startProxy(cluster, [], { plain: true });
  await using api = await startApiserver({ etcdUrl: proxy.plainUrl });
  const times = quick ? 1 : 10;
  const operations: Operation[] = [
    { name: "rolling defrag", times, act: () => defragWithQuorate(cluster) },
    ...Array.from({ length: Number(Deno.env.get("BENCH_ROLLS") ?? times) / times }, () => (
      { name: "rolling restart", times, act: () => restartWithQuorate(cluster, quick) }
    )),
    { name: "proxy restart", times, act: () => proxy.restart() },
    {
      name: "live removal of the member in use",
      times: 1,
      act: async () => await removeWithQuorate(cluster, await memberInUse(proxy, cluster)),
    },
  ];
  for (const operation of operations) {
    await waitAllHealthy(proxy, cluster.members);
    await forgetWrites(cluster, api);
    yield await measure(proxy, api, operation);
  }
}

export const benchmark: Benchmark = {
  title: `Planned work through --plain-listen: failed requests of 2 × ${WRITERS} writers that never pause`,
  run: ({ quick }) => onEachPort(quick, (cluster) => measureAll(cluster, quick)),
};
