// etcd serves gRPC with Go's HTTP server on a TLS port that it shares with HTTP, and with gRPC's own on a port that it
// does not. The two treat connections differently.
import { type Cluster, startCluster } from "../../tests/rig/cluster.ts";
import { defaultEtcd } from "../tools/etcd.ts";
import type { Figure } from "./figure.ts";

const PORTS: Record<string, string> = { shared: "shared port", grpc: "gRPC-only port" };

function chosenPorts(quick: boolean): string[] {
  const asked = Deno.env.get("BENCH_PORT");
  if (!asked) return quick ? ["shared"] : Object.keys(PORTS);
  if (!Object.hasOwn(PORTS, asked)) throw new Error(`BENCH_PORT is "${asked}". Set it to shared or grpc.`);
  return [asked];
}

/** Measures on a new three-member TLS cluster for each kind of port. A trial takes one, and BENCH_PORT chooses one. */
export async function onEachPort(
  quick: boolean,
  measure: (cluster: Cluster) => AsyncIterable<Figure>,
): Promise<Figure[]> {
  const figures: Figure[] = [];
  for (const port of chosenPorts(quick)) {
    const grpcOnly = port === "grpc";
    if (grpcOnly && (await defaultEtcd()).version.startsWith("3.4.")) {
      figures.push({ measure: PORTS[port], quorate: "not measured: it needs etcd 3.5 or later", peers: {} });
      continue;
    }
    console.error(`On the ${PORTS[port]}:`);
    await using cluster = await startCluster({ size: 3, tls: true, grpcOnly });
    for await (const figure of measure(cluster)) {
      // A run is long, and a late error would otherwise take the earlier results with it.
      console.error(`${figure.measure}: ${[figure.quorate, ...Object.values(figure.peers)].join(" | ")}`);
      figures.push({ ...figure, measure: `${PORTS[port]}, ${figure.measure}` });
    }
  }
  return figures;
}
