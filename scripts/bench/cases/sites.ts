// A client's time across sites: through the proxy, at the member beside it, and through HAProxy.
import { setTimeout as delay } from "node:timers/promises";
import { type Apiserver, CONFIG_MAPS, startApiserver } from "../../../tests/rig/apiserver.ts";
import { base64, EtcdClient } from "../../../tests/rig/client.ts";
import type { Cluster } from "../../../tests/rig/cluster.ts";
import { waitAllHealthy } from "../../../tests/rig/proxy-view.ts";
import { startSites } from "../../../tests/rig/sites.ts";
import { until } from "../../../tests/rig/wait.ts";
import { apiserverCrowd, goCrowd, pacedPause, underLoad } from "../crowd.ts";
import type { Benchmark, Figure } from "../figure.ts";
import { restartWithQuorate } from "../operations.ts";
import { startBalancer } from "../rivals.ts";
import { inTurns, Samples } from "../samples.ts";

const CALLS = ["write", "read"] as const;
/** Each must hold several calls, and a small difference needs more of them to show through the noise. */
const ROUNDS = { far: { count: 5, ms: 300 }, near: { count: 11, ms: 100 } };
const AFTER_ROLL_MS = 120_000;

interface Route {
  client: "Go client" | "kube-apiserver";
  way: "quorate" | "direct" | "HAProxy";
  /** The mean time of such calls, one after the other. */
  time(call: typeof CALLS[number], roundMs: number): Promise<number>;
}

function goRoute(way: Route["way"], client: EtcdClient): Route {
  const time: Route["time"] = async (call, roundMs) => {
    const request = call === "write" ? { op: "put", key: "key", value: base64("value") } : { op: "get", key: "key" };
    const { calls, seconds } = await client.repeat(request, 1, roundMs);
    return 1000 * seconds / calls;
  };
  return { client: "Go client", way, time };
}

function apiRoute(way: Route["way"], api: Apiserver): Route {
  const time: Route["time"] = async (call, roundMs) => {
    const startedAt = performance.now();
    let calls = 0;
    for (; performance.now() - startedAt < roundMs; calls++) {
      const { status } = await (call === "write"
        ? api.request("POST", CONFIG_MAPS, { metadata: { name: crypto.randomUUID() } })
        : api.request("GET", "/api/v1/namespaces/default"));
      if (status >= 300) {
        throw new Error(`kube-apiserver answered ${status}`);
      }
    }
    return (performance.now() - startedAt) / calls;
  };
  return { client: "kube-apiserver", way, time };
}

/** Each cell is the mean, over the three leaders and over HAProxy's three members, of a route's median. */
async function measure(cluster: Cluster, routes: Route[], apartMs: number, when: string): Promise<Figure[]> {
  const { count, ms: roundMs } = ROUNDS[apartMs >= 20 ? "far" : "near"];
  const [rounds, medians] = [new Samples(), new Samples()];
  for (const leader of cluster.members) {
    await cluster.moveLeader(leader);
    for (const call of CALLS) {
      const labelsOf = (route: Route): string[] => [leader.name, call, `${routes.indexOf(route)}`];
      for (const { route, warmUp } of inTurns(routes, count)) {
        const ms = await route.time(call, roundMs);
        if (!warmUp) rounds.add(labelsOf(route), ms);
      }
      for (const route of routes) medians.add([route.client, call, route.way], rounds.median(...labelsOf(route)));
    }
  }
  return [...new Set(routes.map(({ client }) => client))].flatMap((client) =>
    CALLS.map((call) => {
      const [ours, direct, haproxy] = ["quorate", "direct", "HAProxy"].map((way) =>
        medians.sum(client, call, way) / medians.all(client, call, way).length
      );
      const show = (ms: number): string => ms ? `${ms.toFixed(2)} ms` : "";
      const beatsHaproxy = apartMs >= 20 && haproxy > 0;
      return {
        measure: `${apartMs} ms apart, ${when}: ${client}, ${call}`,
        quorate: show(ours),
        peers: { "the nearest member": show(direct), "HAProxy": show(haproxy) },
        target: `within 5 % or 0.3 ms${beatsHaproxy ? `; 0.8 of HAProxy's (is ${(ours / haproxy).toFixed(2)})` : ""}`,
        met: ours <= Math.max(1.05 * direct, direct + 0.3) && (!beatsHaproxy || ours <= 0.8 * haproxy),
      };
    })
  );
}

async function measureSites(apartMs: number): Promise<Figure[]> {
  await using stack = new AsyncDisposableStack();
  const { cluster, cluster: { members } } = stack.use(await startSites(apartMs));
  const quorate = stack.use(await startBalancer("quorate", cluster, { plain: true }));
  const haproxy = stack.use(await startBalancer("HAProxy", cluster, { plain: true }));
  await waitAllHealthy(quorate.proxy!, members);
  const client = stack.use(new EtcdClient(quorate.url));
  const api = stack.use(await startApiserver({ etcdUrl: quorate.url }));
  const routes = [
    goRoute("quorate", client),
    goRoute("direct", stack.use(new EtcdClient(members[0].clientUrl))),
    apiRoute("quorate", api),
    apiRoute("direct", stack.use(await startApiserver({ etcdUrl: members[0].clientUrl }))),
  ];
  // A client of HAProxy for each member, as its round robin gives them out.
  const withHaproxy = async (when: string): Promise<Figure[]> => {
    using clients = new DisposableStack();
    const pinned: Route[] = [];
    for (const { id } of members) {
      await until("HAProxy's turn", async () => {
        const each = clients.use(new EtcdClient(haproxy.url));
        return await each.memberId() === id && pinned.push(goRoute("HAProxy", each));
      });
    }
    return await measure(cluster, [...routes, ...pinned], apartMs, when);
  };
  const before = await withHaproxy("at first");
  const crowds = [apiserverCrowd(api, pacedPause), goCrowd(client, pacedPause)];
  await underLoad(crowds, "a roll", 1, () => restartWithQuorate(cluster).then(() => delay(AFTER_ROLL_MS)));
  const failures = {
    measure: `${apartMs} ms apart: failed in the roll and on the way back`,
    quorate: crowds.map((crowd) => `${crowd.name} ${crowd.describeFailures()}`).join("; "),
    peers: {},
    target: "none",
    met: crowds.every(({ failed }) => failed === 0),
  };
  return [...before, failures, ...await withHaproxy("after a roll")];
}

export const benchmark: Benchmark = {
  title: "Three sites, with the leader at each in turn: the time of a call through the plain socket",
  async run({ quick }): Promise<Figure[]> {
    return [...await measureSites(20), ...quick ? [] : await measureSites(2)];
  },
};
