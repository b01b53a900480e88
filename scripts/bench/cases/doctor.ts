import { messageOf } from "../../../lib/core/errors.ts";
import { formatDuration } from "../../../lib/core/units.ts";
import { EtcdClient, fill } from "../../../tests/rig/client.ts";
import { type Cluster, startCluster } from "../../../tests/rig/cluster.ts";
import { quorate } from "../../../tests/rig/quorate.ts";
import { type Benchmark, type Figure, median } from "../figure.ts";

const VALUE_BYTES = 256;
/** Enough to leave a member 5,000 entries behind, should it stall for a second. */
const BUSY_CALLERS = 16;
const CAUSES = ["disk", "network", "leader", "quota"];

interface Loaded<T> {
  result: T;
  perSecond: number;
  /** The longest write at each member. */
  longestMs: number[];
  /** etcd refuses writes at a member that is 5,000 entries behind, and gives one up after 7 s. */
  failed: number;
}

/** Each member gets so many callers, which write without a pause. */
async function underLoad<T>(cluster: Cluster, callers: number, work: () => Promise<T>): Promise<Loaded<T>> {
  using stack = new DisposableStack();
  const clients = cluster.members.map(({ clientUrl }) => stack.use(new EtcdClient(clientUrl, cluster.tls)));
  // A fill or a hash leaves members behind, which would count against the next work.
  await cluster.waitHealthy();
  await Promise.all(clients.map((client) => client.put("/load/first", "")));
  const longestMs = clients.map(() => 0);
  const startedAt = performance.now();
  let writes = 0;
  let failed = 0;
  let done = false;
  const writing = clients.flatMap((client, index) =>
    Array.from({ length: callers }, async (_, caller) => {
      while (!done) {
        const sentAt = performance.now();
        await client.put(`/load/${index}/${caller}`, "x".repeat(VALUE_BYTES), 30_000).then(() => writes++, (error) => {
          if (!/too many requests|request timed out/.test(messageOf(error))) throw error;
          failed++;
        });
        longestMs[index] = Math.max(longestMs[index], performance.now() - sentAt);
      }
    })
  );
  const [result] = await Promise.all([work().finally(() => done = true), ...writing]);
  return { result, perSecond: 1000 * writes / (performance.now() - startedAt), longestMs, failed };
}

async function doctor(
  cluster: Cluster,
  ...flags: string[]
): Promise<{ ms: number; causes: string[]; passed: string[] }> {
  const startedAt = performance.now();
  const result = await quorate([
    "doctor",
    "--json",
    "--skip",
    "versions,restore-tool",
    ...flags,
    ...cluster.quorateFlags,
  ]);
  const { findings, passed }: { findings: { check: string; message: string }[]; passed: string[] } = result.json();
  const causes = findings.filter(({ check }) => CAUSES.includes(check)).map(({ message }) => message);
  return { ms: performance.now() - startedAt, causes, passed };
}

async function healthy(count: number): Promise<Figure[]> {
  await using cluster = await startCluster({ size: 3, tls: true });
  const idle = [await doctor(cluster), await doctor(cluster), await doctor(cluster)];
  const { result: runs, perSecond, failed } = await underLoad(cluster, 8, async () => {
    const runs: typeof idle = [];
    while (runs.length < count) runs.push(await doctor(cluster));
    return runs;
  });
  const wrong = runs.filter(({ passed }) => !CAUSES.every((check) => passed.includes(check)));
  for (const { causes } of wrong) console.error(causes.join("\n") || "a check was skipped, for lack of metrics");
  const time = (runs: typeof idle): string => formatDuration(median(runs.map(({ ms }) => ms)));
  return [
    { measure: "time on an idle cluster, median", quorate: time(idle), peers: {} },
    { measure: `time at ${Math.round(perSecond)} writes a second, median`, quorate: time(runs), peers: {} },
    {
      measure: `of ${count} runs under that load, those that did not pass ${CAUSES.join(", ")}`,
      quorate: `${wrong.length}`,
      peers: {},
      target: "none",
      met: wrong.length === 0,
    },
    {
      measure: "writes that failed meanwhile",
      quorate: `${failed}`,
      peers: {},
      target: "none",
      met: failed === 0,
    },
  ];
}

async function stall(keys: number, rounds: number): Promise<Figure[]> {
  await using cluster = await startCluster({ size: 3, tls: true, noFsync: true });
  await fill(cluster, keys * VALUE_BYTES, { valueBytes: VALUE_BYTES });
  const plain: Loaded<number>[] = [];
  const inTurn: Loaded<number>[] = [];
  const together: Loaded<unknown>[] = [];
  for (let round = 0; round < rounds; round++) {
    plain.push(await underLoad(cluster, BUSY_CALLERS, async () => (await doctor(cluster)).ms));
    inTurn.push(
      await underLoad(cluster, BUSY_CALLERS, async () => {
        const { ms, passed } = await doctor(cluster, "--hash");
        if (!passed.includes("data")) throw new Error("the data check did not pass");
        return ms;
      }),
    );
    const hash = (member: Cluster["members"][number]): Promise<unknown> =>
      cluster.etcdctl(["endpoint", "hashkv", "--command-timeout=60s"], { member });
    together.push(await underLoad(cluster, BUSY_CALLERS, () => Promise.all(cluster.members.map(hash))));
  }
  const longest = (runs: Loaded<unknown>[]): string =>
    formatDuration(median(runs.map(({ longestMs }) => Math.max(...longestMs))));
  const failures = (runs: Loaded<unknown>[]): string =>
    runs.map(({ failed, perSecond }) => `${failed} at ${Math.round(perSecond)} writes a second`).join("; ");
  const time = (runs: Loaded<number>[]): string => formatDuration(median(runs.map(({ result }) => result)));
  const size = `${keys.toLocaleString("en")} keys`;
  const [hashed, atOnce] = ["doctor --hash", "etcdctl on all members at once"];
  return [
    { measure: `time at ${size}, median`, quorate: time(plain), peers: { [hashed]: time(inTurn) } },
    {
      measure: "longest write meanwhile, median",
      quorate: longest(plain),
      peers: { [hashed]: longest(inTurn), [atOnce]: longest(together) },
    },
    {
      measure: `writes that failed at ${size}, in each round`,
      quorate: failures(plain),
      peers: { [hashed]: failures(inTurn), [atOnce]: failures(together) },
      target: "none",
      met: plain.every(({ failed }) => failed === 0),
    },
  ];
}

export const benchmark: Benchmark = {
  title: `doctor on three healthy members over mutual TLS, with writes of ${VALUE_BYTES} bytes to each`,
  run: async (
    { quick },
  ) => [...await healthy(quick ? 5 : 20), ...await stall(quick ? 50_000 : 1_000_000, quick ? 1 : 3)],
};
