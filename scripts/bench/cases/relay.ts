import { fileURLToPath } from "node:url";
import { freePort, hostAndPort } from "../../../tests/rig/addresses.ts";
import { inNamespace } from "../../../tests/rig/namespace.ts";
import { mustRun, spawn } from "../../../tests/rig/process.ts";
import { tempFolder } from "../../../tests/rig/temp.ts";
import { onPath } from "../../tools/store.ts";
import { type Benchmark, type Figure, LEVEL, thousands } from "../figure.ts";
import { type BalancerName, sideBySide, startBalancers } from "../rivals.ts";
import { inTurns, Samples } from "../samples.ts";
import { cpuMs } from "../usage.ts";

interface Load {
  measure: string;
  server: "echo" | "sink";
  client: "messages" | "connect" | "stream";
  connections: number;
  show(perSecond: number): string;
  /** quorate's rate must be at least this share of the peer's. */
  target: [number, BalancerName];
}

const LOADS: Load[] = [{
  measure: "round trip, 256 B",
  server: "echo",
  client: "messages",
  connections: 1,
  show: (perSecond) => `${Math.round(1e6 / perSecond)} µs`,
  target: [LEVEL, "HAProxy"],
}, {
  measure: "messages/s, 32 connections",
  server: "echo",
  client: "messages",
  connections: 32,
  show: thousands,
  target: [LEVEL, "HAProxy"],
}, {
  measure: "connections/s, 8 at a time",
  server: "echo",
  client: "connect",
  connections: 8,
  show: thousands,
  target: [LEVEL, "HAProxy"],
}, {
  measure: "one bulk stream",
  server: "sink",
  client: "stream",
  connections: 1,
  show: (perSecond) => `${Math.round(perSecond / 1e6)} MB/s`,
  target: [0.9, "etcd gateway"],
}];

async function measure(program: string, load: Load, rounds: number, roundMs: number): Promise<Figure> {
  const backend = `127.0.0.1:${freePort()}`;
  const port = (address: string): string => String(hostAndPort(address).port);
  await using server = spawn(program, [load.server, port(backend)]);
  await server.waitForLog("listening");
  await using balancers = await startBalancers(backend);
  const routes = [...balancers, { name: "direct", address: backend, child: server }];
  const samples = new Samples();
  for (const { route: { name, address, child }, warmUp } of inTurns(routes, rounds)) {
    const cpuBefore = cpuMs(child.pid);
    const { stdout } = await mustRun(program, [load.client, port(address), `${roundMs}`, `${load.connections}`]);
    const [done, seconds] = stdout.split(" ").map(Number);
    if (warmUp) continue;
    samples.add([name], done / seconds);
    samples.add([name, "cpu"], (cpuMs(child.pid) - cpuBefore) / 10 / seconds);
  }
  const [share, peer] = load.target;
  const ratio = samples.median("quorate") / samples.median(peer);
  const { quorate, peers } = sideBySide((name) =>
    `${load.show(samples.median(name))} (${Math.round(samples.median(name, "cpu"))} %)`
  );
  return {
    measure: load.measure,
    quorate,
    peers: { ...peers, "no relay": load.show(samples.median("direct")) },
    target: `at least ${share} of ${peer}'s speed (is ${ratio.toFixed(2)})`,
    met: ratio >= share,
  };
}

export const benchmark: Benchmark = {
  title: "Relay: median of rounds (and the relay's share of a core)",
  async run({ quick }): Promise<Figure[]> {
    const compiler = onPath("cc");
    if (!compiler) throw new Error("the load generator needs a C compiler; install gcc");
    using folder = tempFolder();
    const program = folder.file("load");
    await mustRun(compiler, ["-O2", "-o", program, fileURLToPath(new URL("../load.c", import.meta.url))]);
    // Closed connections would use up the ports within a round, and slow whoever comes next.
    const waitingLimit = "/proc/sys/net/ipv4/tcp_max_tw_buckets";
    using restore = new DisposableStack();
    if (inNamespace()) {
      restore.adopt(Deno.readTextFileSync(waitingLimit), (value) => Deno.writeTextFileSync(waitingLimit, value));
      Deno.writeTextFileSync(waitingLimit, "0");
    }
    const figures: Figure[] = [];
    for (const load of LOADS) figures.push(await measure(program, load, quick ? 1 : 9, quick ? 200 : 400));
    return figures;
  },
};
