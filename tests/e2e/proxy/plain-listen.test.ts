// @plan etcd=3.7 seconds=30 cores=0.5
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { randomBytes } from "node:crypto";
import { PREFACE } from "../../../lib/proxy/relay/frames.ts";
import { writeAll } from "../../../lib/sys/files.ts";
import { EtcdClient, fill } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { readText } from "../../rig/echo.ts";
import { memberInUse, waitAllHealthy } from "../../rig/proxy-view.ts";
import { startProxy } from "../../rig/proxy.ts";
import { quietWatch } from "../../rig/quiet.ts";
import { quorate, spawnQuorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";
import { Writer } from "../../rig/writers.ts";

// A busy machine must cause neither an election nor a failover, which may both fail a write.
const PATIENT_ETCD = ["--election-timeout=5000", "--heartbeat-interval=100"];
const PATIENT_PROXY = ["--failover-after", "20s", "--stop-timeout", "1h"];

Deno.test("planned work fails no request of writers that never pause", async (t) => {
  await using cluster = await startCluster({ size: 3, tls: true, noFsync: true, flags: PATIENT_ETCD });
  await using proxy = await startProxy(cluster, PATIENT_PROXY, { plain: true });
  using client = new EtcdClient(proxy.plainUrl, undefined, { redialEveryMs: 100 });
  using watch = await client.watch("/writer/");
  const succeeds = async (child) => assert.equal((await child.exit).code, 0, child.log());
  const operations = {
    "a defragmentation": ({ name }) => succeeds(spawnQuorate(["defrag", name, ...cluster.quorateFlags])),
    "a restart": async (member) => {
      await using child = spawnQuorate(["maintenance", "run", member.name, ...cluster.quorateFlags, "--", "true"]);
      await child.waitForLog("to restart");
      await member.stop();
      await member.start();
      await succeeds(child);
    },
    "the proxy's own restart, which does not wait for the watch": async () => {
      assert.equal((await proxy.stop()).code, 0);
      await proxy.start();
    },
    "a removal": ({ name }) => succeeds(spawnQuorate(["member", "remove", name, "--live", ...cluster.quorateFlags])),
  };
  for (const [name, act] of Object.entries(operations)) {
    await t.step(name, async () => {
      await waitAllHealthy(proxy, cluster.members);
      const id = await client.memberId();
      const member = cluster.members.find((each) => each.id === id);
      await cluster.moveLeader(cluster.members.find((other) => other !== member));
      await using stack = new AsyncDisposableStack();
      const transport = { put: (key, value) => client.put(key, value, 60_000), close() {} };
      const writers = Array.from({ length: 4 }, () => stack.use(new Writer(transport, { pauseMs: 0 })));
      const flowing = () => Promise.all(writers.map((writer) => writer.waitForWrites(3)));
      await flowing();
      watch.interrupted = undefined;
      await act(member);
      await flowing();
      await stack.disposeAsync();
      assert.deepEqual(writers.flatMap(({ failures }) => failures), [], proxy.log());
      const written = new Set(writers.flatMap(({ acknowledged }) => acknowledged.map(({ key }) => key)));
      const seen = () => new Set(watch.events.map(({ key }) => key));
      await until("the watch to move, and show every write", () => watch.interrupted && written.isSubsetOf(seen()));
      assert.equal(watch.events.length, seen().size);
    });
  }
});

Deno.test("the socket of --plain-listen", async (t) => {
  await using cluster = await startCluster({ size: 1, tls: true });
  await using proxy = await startProxy(cluster, [], { plain: true });
  const path = proxy.plainUrl.slice("unix://".length);
  const send = async (bytes) => {
    const client = await Deno.connect({ transport: "unix", path });
    await writeAll(client, Buffer.from(bytes)).catch(() => {});
    return client;
  };

  await t.step("is closed to other users", () => assert.equal(Deno.statSync(path).mode & 0o777, 0o600));

  await t.step("serves HTTP/1.1 too", async () => {
    using client = await send("GET /version HTTP/1.1\r\nHost: etcd\r\n\r\n");
    assert.match(await readText(client), /^HTTP\/1.1 200/);
  });

  await t.step("says what is wrong with a client that still speaks TLS", async () => {
    using client = await send([22, 3, 1, 0, 0]);
    assert.equal(await readText(client), null);
    await proxy.child.waitForLog("take its certificate flags away");
  });

  await t.step("loses only the connection that carries bad frames", async () => {
    using watch = await quietWatch(proxy.plainUrl);
    const oversized = Buffer.from([255, 255, 255, 0, 0, 0, 0, 0, 1]);
    for (const frames of [oversized, Buffer.alloc(9000, 9), randomBytes(100_000)]) {
      using client = await send(Buffer.concat([PREFACE, frames]));
      await client.closeWrite().catch(() => {});
      while (await readText(client) !== null);
    }
    await until("only the watch to be left", async () => (await proxy.status()).connections === 1);
    assert.equal(watch.closed, undefined);
    assert.equal(watch.memberId, (await memberInUse(proxy, cluster)).id);
  });

  await t.step("lets a slow reader have all of its answer when the proxy stops", async () => {
    await proxy.restart({ args: [...cluster.quorateFlags, "--stop-timeout", "1h"] });
    await fill(cluster, 2_000_000);
    const body = JSON.stringify({ key: btoa("/fill/"), range_end: btoa("/fill0") });
    const head = `POST /v3/kv/range HTTP/1.1\r\nHost: etcd\r\nContent-Length: ${body.length}\r\n\r\n`;
    const client = await send(head + body);
    assert.match(await readText(client), /^HTTP\/1.1 200/);
    // An idle connection is closed after 250 ms, and this one must not be taken for one.
    const idle = await send("GET /version HTTP/1.1\r\nHost: etcd\r\n\r\n");
    await readText(idle);
    proxy.child.signal("SIGTERM");
    await new Response(idle.readable).text();
    assert.match((await new Response(client.readable).text()).slice(-40), /"count":"8"\}\s+0\s+$/);
    assert.equal((await proxy.child.exit).code, 0);
  });

  await t.step("can be opened to a group", async () => {
    await proxy.restart({ args: [...cluster.quorateFlags, "--plain-group", `${Deno.gid()}`] });
    const { mode, gid } = Deno.statSync(path);
    assert.deepEqual([mode & 0o777, gid], [0o660, Deno.gid()]);
  });

  await t.step("is refused where it could not be guarded", async () => {
    const cases: [string[], RegExp][] = [
      [["--plain-listen", "127.0.0.1:23799"], /must be a socket/],
      [["--plain-group", "root"], /needs --plain-listen/],
      [["--plain-listen", `unix://${path}2`, "--plain-group", "no-such-group"], /is not a group of this node/],
    ];
    for (const [flags, message] of cases) {
      const { code, stderr } = await quorate(["proxy", ...flags, ...cluster.quorateFlags]);
      assert.equal(code, 2, stderr);
      assert.match(stderr, message);
    }
  });
});
