// @plan etcd=3.7 seconds=16 cores=0.4
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { randomBytes } from "node:crypto";
import { writeAll } from "../../../lib/sys/files.ts";
import { freePort } from "../../rig/addresses.ts";
import { readText, startEcho } from "../../rig/echo.ts";
import { spawn } from "../../rig/process.ts";
import { type RunningProxy, startProxy } from "../../rig/proxy.ts";
import { waitForState } from "../../rig/proxy-view.ts";
import { quorate, quorateBinary } from "../../rig/quorate.ts";
import { tempFolder } from "../../rig/temp.ts";
import { until } from "../../rig/wait.ts";

const fronting = (...endpoints: string[]) => ["--static", "--probe", "tcp", "--endpoints", endpoints.join()];
const dial = (proxy: RunningProxy) => Deno.connect({ hostname: proxy.host, port: proxy.port });

Deno.test("bytes pass whole and a half-close is passed on, over each kind of address", async (t) => {
  using folder = tempFolder();
  const places = {
    IPv4: { hostname: "127.0.0.1" },
    IPv6: { hostname: "::1" },
    "a name": { hostname: "localhost" },
    "a Unix socket": { path: folder.file("echo.sock") },
  };
  for (const [name, where] of Object.entries(places)) {
    await t.step(name, async () => {
      using echo = startEcho("e", where);
      const path = folder.file("proxy.sock");
      // Each proxy is killed, so the next finds its socket left behind.
      await using proxy = await startProxy(fronting(echo.endpoint), ["--listen", `unix://${path}`], {
        host: name === "IPv6" ? "::1" : "127.0.0.1",
      });
      for (const client of [await dial(proxy), await Deno.connect({ transport: "unix", path })]) {
        const sent = randomBytes(3_000_001);
        const sending = writeAll(client, sent).then(() => client.closeWrite());
        const got = Buffer.from(await new Response(client.readable).arrayBuffer());
        await sending;
        assert.ok(got.equals(Buffer.concat([Buffer.from("e\n"), sent, Buffer.from("bye\n")])));
      }
      await until("both links to end", async () => (await proxy.status()).connections === 0);
    });
  }
});

Deno.test("a client that does not read holds back its own sender, and nobody else", async () => {
  using echo = startEcho("e");
  await using proxy = await startProxy(fronting(echo.endpoint));
  const greedy = await dial(proxy);
  let finished = false;
  const sending = writeAll(greedy, new Uint8Array(200_000_000)).then(() => finished = true, () => {});
  using other = await dial(proxy);
  await readText(other);
  for (let round = 0; round < 2000; round++) {
    await other.write(Uint8Array.of(120));
    assert.equal(await readText(other), "x");
  }
  assert.ok(!finished && echo.received < 100_000_000, `${echo.received} bytes got through`);
  await proxy.kill();
  await sending;
  greedy.close();
});

Deno.test("sticky keeps one member until it fails; spread shares", async () => {
  using a = startEcho("a");
  using b = startEcho("b");
  using clients = new DisposableStack();
  const greetings = async (proxy: RunningProxy, count: number) => {
    const names = [];
    for (let index = 0; index < count; index++) names.push((await readText(clients.use(await dial(proxy))))!.trim());
    return names.sort().join("");
  };
  await using spread = await startProxy(fronting(a.endpoint, b.endpoint), [
    "--balance",
    "spread",
    "--failover-after",
    "5s",
  ]);
  for (const { endpoint } of [a, b]) await waitForState(spread, `http://${endpoint}`, "healthy");
  assert.equal(await greetings(spread, 6), "aaabbb");

  // With slow probes, only the client's own dial can find that the member has gone.
  await using sticky = await startProxy(fronting(a.endpoint, b.endpoint), [
    "--probe-interval",
    "1h",
    "--failover-after",
    "1h",
  ]);
  const first = await greetings(sticky, 4);
  assert.match(first, /^(aaaa|bbbb)$/);
  await (first[0] === "a" ? a : b).stop();
  assert.equal(await greetings(sticky, 2), first[0] === "a" ? "bb" : "aa");
});

Deno.test("at a limit, new clients are refused and old ones kept", async (t) => {
  using echo = startEcho("e");
  for (
    const [name, shell, flags, limit] of [
      ["--max-connections", "", ["--max-connections", "3"], 3],
      ["descriptors", "ulimit -n 200;", [], 50],
    ] as const
  ) {
    await t.step(name, async () => {
      const port = freePort("127.0.0.1");
      const args = ["proxy", "--listen", `127.0.0.1:${port}`, ...fronting(echo.endpoint), ...flags];
      await using proxy = spawn("sh", ["-c", `${shell} exec "$@"`, "sh", quorateBinary(), ...args], {
        env: { QUORATE_PRESET: "none" },
      });
      await proxy.waitForLog("member is healthy");
      using stack = new DisposableStack();
      const greet = async () => {
        const client = stack.use(await Deno.connect({ port }));
        return await readText(client) === null ? undefined : client;
      };
      const kept = [];
      for (let index = 0; index < limit + 100; index++) kept.push(await greet());
      assert.equal(kept.findIndex((client) => !client), limit);
      await kept[0]!.write(Uint8Array.of(120));
      assert.equal(await readText(kept[0]!), "x");
      assert.ok(proxy.log().match(/connection limit/g)!.length < 50, "the log rate is bounded");
      await kept[0]!.closeWrite();
      await until("the freed place to be given out", greet);
    });
  }
});

Deno.test("SIGTERM stops accepting, lets a connection end, and exits 0", async () => {
  using echo = startEcho("e");
  await using proxy = await startProxy(fronting(echo.endpoint), ["--stop-timeout", "1h"]);
  using client = await dial(proxy);
  await readText(client);
  proxy.child.signal("SIGTERM");
  await proxy.child.waitForLog("stopping");
  await assert.rejects(dial(proxy), Deno.errors.ConnectionRefused);
  assert.equal((await proxy.admin("/readyz")).status, 503);
  await client.closeWrite();
  assert.equal(await readText(client), "bye\n");
  assert.equal((await proxy.child.exit).code, 0);

  await proxy.start({ args: fronting(echo.endpoint) });
  using endless = await dial(proxy);
  await readText(endless);
  assert.equal((await proxy.stop()).code, 0);
  assert.equal(await readText(endless), null);
});

Deno.test("bad input ends the proxy at once, with the remedy", async (t) => {
  using echo = startEcho("e");
  using folder = tempFolder();
  await using running = await startProxy(["--endpoints", "127.0.0.1:1"], [], { wait: "healthz" });
  const port = freePort("127.0.0.1");
  const cases: [string[], RegExp][] = [
    [["--endpoints", `127.0.0.1:${port}`], /this proxy's own address; give a member's/],
    [["--endpoints", `localhost:${port}`], /this proxy's own address/],
    [["--listen", echo.endpoint], /address already in use; stop what uses it/],
    [["--admin-listen", echo.endpoint], /choose another --admin-listen/],
    [["--listen", "127.0.0.1"], /has no port/],
    [["--listen", `unix://${folder.write("precious", "data")}`], /already in use/],
    [["--cacert", folder.file("none")], /cannot read the CA file/],
    [["--failover-after", "5"], /--failover-after: "5" is not a duration/],
    [["--state-dir", running.stateDir], /another proxy uses the state folder/],
    [["--no-register", "--remove-self"], /cannot go with --no-register/],
  ];
  for (const [flags, message] of cases) {
    await t.step(flags[0], async () => {
      const result = await quorate(["proxy", "--listen", `127.0.0.1:${port}`, "--state-dir", folder.path, ...flags]);
      assert.equal(result.code, 2, result.stderr);
      assert.match(result.stderr, message);
    });
  }
  assert.equal(Deno.readTextFileSync(folder.file("precious")), "data");
});

Deno.test("systemd is told once the proxy listens, before any member answers", async () => {
  using folder = tempFolder();
  const receive = `const socket = Deno.listenDatagram({ transport: "unixpacket", path: Deno.args[0] });
    console.error("bound"); for await (const [bytes] of socket) console.error(new TextDecoder().decode(bytes));`;
  await using systemd = spawn(Deno.execPath(), ["eval", "--unstable-net", receive, folder.file("notify")]);
  await systemd.waitForLog("bound");
  const env = { NOTIFY_SOCKET: folder.file("notify") };
  await using proxy = await startProxy(["--endpoints", "127.0.0.1:1"], [], { wait: "none", env });
  await systemd.waitForLog("READY=1");
  (await dial(proxy)).close();
  assert.equal((await proxy.admin("/readyz")).status, 503);
});
