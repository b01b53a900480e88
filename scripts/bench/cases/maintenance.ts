// What clients notice of a rolling defragmentation and a rolling restart, beside etcdctl behind a tuned HAProxy.
import { fill, startGrpcWriter } from "../../../tests/rig/client.ts";
import { type Cluster, startCluster } from "../../../tests/rig/cluster.ts";
import { waitAllHealthy } from "../../../tests/rig/proxy-view.ts";
import { makeWaste } from "../../../tests/rig/waste.ts";
import { startHttpWriter, type Writer } from "../../../tests/rig/writers.ts";
import { type Benchmark, type Figure, median } from "../figure.ts";
import { defragWithQuorate, restartPlainly, restartWithQuorate } from "../operations.ts";
import { type Balancer, startBalancer } from "../rivals.ts";

const MB = 1e6;
const PROXIES = 3;
const SATURATING_WRITERS_PER_PROXY = 4;
const STALL_RATIO_TARGET = 0.3;

type Side = "quorate" | "HAProxy";
type Load = "steady" | "saturating";

interface Cost {
  stallMs: number;
  failed: number;
  requests: number;
}

interface Operation {
  name: string;
  rival: string;
  prepare?(cluster: Cluster, quick: boolean): Promise<void>;
  run: Record<Side, (cluster: Cluster) => Promise<unknown>>;
}

const DEFRAG: Operation = {
  name: "rolling defrag",
  rival: "etcdctl defrag behind HAProxy",
  prepare: (cluster, quick) => makeWaste(cluster, (quick ? 5 : 50) * MB),
  run: {
    quorate: defragWithQuorate,
    HAProxy: (cluster) => cluster.etcdctl(["defrag", "--cluster", "--command-timeout=120s"]),
  },
};

const RESTART: Operation = {
  name: "rolling restart",
  rival: "restarts behind HAProxy",
  run: { quorate: restartWithQuorate, HAProxy: restartPlainly },
};

function startWriters({ url }: Balancer, { tls }: Cluster, load: Load): Writer[] {
  if (load === "steady") return [startHttpWriter(url, { tls }), startGrpcWriter(url, { tls })];
  return Array.from({ length: SATURATING_WRITERS_PER_PROXY }, () => startGrpcWriter(url, { tls, pauseMs: 0 }));
}

async function measure(cluster: Cluster, side: Side, operation: Operation, load: Load): Promise<Cost> {
  await using stack = new AsyncDisposableStack();
  const writers: Writer[] = [];
  const balancers: Balancer[] = [];
  for (let index = 0; index < PROXIES; index++) balancers.push(stack.use(await startBalancer(side, cluster)));
  for (const balancer of balancers) {
    if (balancer.proxy) await waitAllHealthy(balancer.proxy, cluster.members);
    writers.push(...startWriters(balancer, cluster, load).map((writer) => stack.use(writer)));
  }
  const flowing = (): Promise<unknown> => Promise.all(writers.map((writer) => writer.waitForWrites(30)));
  await flowing();
  const since = Date.now();
  await operation.run[side](cluster);
  await flowing();
  await Promise.all(writers.map((writer) => writer.stop()));
  const during = ({ at }: { at: number }): boolean => at >= since;
  const failed = writers.flatMap((writer) => writer.failures.filter(during)).length;
  return {
    stallMs: Math.max(...writers.map((writer) => writer.longestGap(since).ms)),
    failed,
    requests: failed + writers.flatMap((writer) => writer.acknowledged.filter(during)).length,
  };
}

function figuresFor(operation: Operation, load: Load, costs: Record<Side, Cost[]>): Figure[] {
  const stallMs = (side: Side): number => median(costs[side].map((cost) => cost.stallMs));
  const total = (side: Side, field: keyof Cost): number => costs[side].reduce((sum, cost) => sum + cost[field], 0);
  const row = (measure: string, cell: (side: Side) => string): Figure => ({
    measure: `${operation.name}, ${load === "steady" ? "steady HTTP and gRPC" : "saturating gRPC"}: ${measure}`,
    quorate: cell("quorate"),
    peers: { [operation.rival]: cell("HAProxy") },
  });
  const runs = costs.quorate.length;
  const failures = row(
    `failed requests in ${runs} runs`,
    (side) => `${total(side, "failed")} of ${total(side, "requests")}`,
  );
  const stall = row(`longest stall, median of ${runs}`, (side) => `${Math.round(stallMs(side))} ms`);
  if (load === "steady") Object.assign(failures, { target: "none", met: total("quorate", "failed") === 0 });
  if (load === "steady" && operation === DEFRAG) {
    const met = stallMs("quorate") <= STALL_RATIO_TARGET * stallMs("HAProxy");
    Object.assign(stall, { target: `at most ${STALL_RATIO_TARGET} of etcdctl's`, met });
  }
  return [failures, stall];
}

export const benchmark: Benchmark = {
  title: "Maintenance: a 200 MB database, three members with TLS, three proxies",
  async run({ quick }) {
    await using cluster = await startCluster({ size: 3, tls: true });
    await fill(cluster, (quick ? 20 : 200) * MB);
    const figures: Figure[] = [];
    for (
      const [operation, load] of [[DEFRAG, "steady"], [RESTART, "steady"], [DEFRAG, "saturating"], [
        RESTART,
        "saturating",
      ]] as const
    ) {
      const costs: Record<Side, Cost[]> = { quorate: [], HAProxy: [] };
      for (let repeat = 0; repeat < (quick ? 1 : 3); repeat++) {
        for (const side of ["quorate", "HAProxy"] as const) {
          await operation.prepare?.(cluster, quick);
          costs[side].push(await measure(cluster, side, operation, load));
        }
      }
      figures.push(...figuresFor(operation, load, costs));
    }
    return figures;
  },
};
