// @plan etcd=3.7 seconds=54 cores=0.55
import assert from "node:assert/strict";
import { dirname } from "node:path";
import { startCluster } from "../../rig/cluster.ts";
import { EtcdClient, startGrpcWriter } from "../../rig/client.ts";
import { run, shellQuote } from "../../rig/process.ts";
import { startProxy } from "../../rig/proxy.ts";
import { quorateBinary } from "../../rig/quorate.ts";
import { tempFolder } from "../../rig/temp.ts";

Deno.test("the documented script grows a cluster to five, replaces a dead member and shrinks it to one", async () => {
  const page = Deno.readTextFileSync(new URL("../../../docs/guides/script-members.md", import.meta.url));
  const script = /```sh\n(#!\/bin\/sh\n# grow-and-shrink.*?)```/s.exec(page)![1];

  await using cluster = await startCluster({ size: 1, tls: true });
  using bin = tempFolder();
  const nodes = [];
  for (let count = 0; count < 5; count++) nodes.push(await cluster.prepareMember());
  for (const node of nodes) Deno.symlinkSync(dirname(node.startCommand()[0]), bin.file(node.name));
  Deno.symlinkSync(quorateBinary(), bin.file("quorate"));
  bin.write("start-etcd", `#!/bin/sh\nexec ${shellQuote(bin.path)}/"$1"/start.sh\n`, 0o755);
  bin.write("kill-etcd", `#!/bin/sh\nkill -9 "$(cat ${shellQuote(bin.path)}/"$1"/pid)"\n`, 0o755);

  await using proxy = await startProxy(cluster);
  await using writer = startGrpcWriter(proxy.url, { tls: cluster.tls, pauseMs: 25 });
  await writer.waitForWrites(5);
  const result = await run(bin.write("grow-and-shrink", script, 0o755), nodes.map(({ peerUrl }) => peerUrl), {
    timeoutMs: 300_000,
    env: {
      PATH: `${bin.path}:${Deno.env.get("PATH")}`,
      QUORATE_PRESET: "none",
      QUORATE_ENDPOINTS: proxy.url,
      QUORATE_CACERT: cluster.tls!.ca,
      QUORATE_CERT: cluster.tls!.cert,
      QUORATE_KEY: cluster.tls!.key,
    },
  });
  assert.equal(result.code, 0, result.stderr);
  assert.equal(result.stderr.match(/^promoted /gm)?.length, 5, result.stderr);
  assert.match(result.stderr, /moved leadership from m1/);
  await writer.waitForWrites(5);
  await writer.stop();

  const last = nodes.at(-1)!;
  assert.deepEqual((await cluster.refresh(last)).map(({ name, isLearner }) => [name, isLearner]), [["m6", false]]);
  using client = new EtcdClient(last.clientUrl, cluster.tls);
  assert.deepEqual(await writer.lostKeys(client), []);
  const { stdout: keys } = await cluster.etcdctl(["get", "--prefix", "--keys-only", "/quorate/v1/re"]);
  assert.equal(keys.trim(), "");
});
