// What planned work costs clients whose TLS passes through the proxy, beside plain restarts with no proxy.
import { type Apiserver, startApiserver } from "../../../tests/rig/apiserver.ts";
import { EtcdClient } from "../../../tests/rig/client.ts";
import type { Cluster } from "../../../tests/rig/cluster.ts";
import { waitAllHealthy } from "../../../tests/rig/proxy-view.ts";
import { startProxy } from "../../../tests/rig/proxy.ts";
import { apiserverCrowd, type Crowd, goCrowd, PACED_RATE, pacedPause, underLoad } from "../crowd.ts";
import type { Benchmark, Figure } from "../figure.ts";
import { defragWithQuorate, restartPlainly, restartWithQuorate } from "../operations.ts";
import { onEachPort } from "../ports.ts";

const DEFRAG_FAILURES_TARGET = 5;

async function* measureAll(cluster: Cluster, quick: boolean): AsyncGenerator<Figure> {
  const { tls, endpoints } = cluster;
  const times = quick ? 1 : 10;
  async function measure(api: Apiserver, urls: string[], what: string, act: () => Promise<void>): Promise<Crowd[]> {
    using client = new EtcdClient(urls, tls);
    const crowds = [apiserverCrowd(api, pacedPause), goCrowd(client, pacedPause)];
    await underLoad(crowds, what, times, act);
    return crowds;
  }

  await using api = await startApiserver({ etcdUrl: endpoints, tls });
  const plain = await measure(api, endpoints, "plain restart", () => restartPlainly(cluster, quick));

  await using proxy = await startProxy(cluster);
  await api.restart({ etcdUrl: proxy.url });
  await waitAllHealthy(proxy, cluster.members);
  const restarts = await measure(api, [proxy.url], "rolling restart", () => restartWithQuorate(cluster, quick));
  yield* restarts.map((crowd, index) => ({
    measure: `${times} × rolling restart, ${crowd.name}`,
    quorate: crowd.describeFailures(),
    peers: { "plain restarts, no proxy": plain[index].describeFailures() },
    target: "no more than with plain restarts",
    met: crowd.failed <= plain[index].failed,
  }));

  await waitAllHealthy(proxy, cluster.members);
  const defrags = await measure(api, [proxy.url], "rolling defrag", () => defragWithQuorate(cluster));
  yield* defrags.map((crowd) => ({
    measure: `${times} × rolling defrag, ${crowd.name}`,
    quorate: crowd.describeFailures(),
    peers: {},
    target: `at most ${DEFRAG_FAILURES_TARGET}`,
    met: crowd.failed <= DEFRAG_FAILURES_TARGET,
  }));
}

export const benchmark: Benchmark = {
  title: `Planned work with TLS passed through: failed writes at about ${PACED_RATE} a second for each kind of client`,
  run: ({ quick }) => onEachPort(quick, (cluster) => measureAll(cluster, quick)),
};
