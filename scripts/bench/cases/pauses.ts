// What writers that never pause notice when the follower in use stalls for a moment, as on a slow sync.
import { setTimeout as delay } from "node:timers/promises";
import { startApiserver } from "../../../tests/rig/apiserver.ts";
import { EtcdClient } from "../../../tests/rig/client.ts";
import { startCluster } from "../../../tests/rig/cluster.ts";
import { waitAllHealthy } from "../../../tests/rig/proxy-view.ts";
import { until } from "../../../tests/rig/wait.ts";
import { apiserverCrowd, goCrowd, underLoad, WRITERS } from "../crowd.ts";
import type { Benchmark, Figure } from "../figure.ts";
import { startBalancer } from "../rivals.ts";

const PAUSE_MS = { least: 200, most: 600 };

export const benchmark: Benchmark = {
  title: `Short pauses of the member in use: failed writes of ${WRITERS} writers each, on the plain socket`,
  async run({ quick }): Promise<Figure[]> {
    await using cluster = await startCluster({ size: 3, tls: true });
    await using quorate = await startBalancer("quorate", cluster, { plain: true });
    await using api = await startApiserver({ etcdUrl: quorate.url });
    using client = new EtcdClient(quorate.url);
    await waitAllHealthy(quorate.proxy!, cluster.members);
    const crowds = [apiserverCrowd(api, 0), goCrowd(client, 0)];
    const times = quick ? 5 : 50;
    await underLoad(crowds, "a pause", times, async (time) => {
      // A limit that the last pause has stretched would let this one pass unnoticed.
      await until(
        "the proxy's limit to shrink",
        async () => await quorate.proxy!.metric("quorate_proxy_failover_after_seconds") < 0.3,
      )
        .catch(() => {});
      const { memberId } = await client.status();
      const member = cluster.members.find(({ id }) => id === memberId)!;
      member.freeze();
      await delay(PAUSE_MS.least + (PAUSE_MS.most - PAUSE_MS.least) * (time * 7 % times) / (times - 1));
      member.thaw();
    });
    const goodbyes = quorate.proxy!.log().match(/member is silent.* cut=/g)?.length ?? 0;
    return [{
      measure: `${times} pauses of ${PAUSE_MS.least} to ${PAUSE_MS.most} ms, of which ${goodbyes} moved the clients`,
      quorate: crowds.map((crowd) => `${crowd.name} ${crowd.describeFailures()}`).join("; "),
      peers: {},
      target: "no failed write",
      met: crowds.every(({ failed }) => failed === 0),
    }];
  },
};
