// @plan etcd=3.7 since=3.5 seconds=60 cores=0.6
// What a node refuses, what it survives, and what it does by itself around its etcd.
import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { request } from "node:https";
import { join } from "node:path";
import { ALWAYS_VALID, NODE_SUPERVISOR_PORT, supervisorsCa } from "../../../lib/discovery/sources/node-token.ts";
import { makeCertificate, newPrivateKey } from "../../../lib/net/x509.ts";
import { HELLO_FORMAT } from "../../../lib/node/peers/messages.ts";
import { EtcdClient } from "../../rig/client.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";
import { mustRun, shellQuote } from "../../rig/process.ts";
import { quorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

/** The test's own address on the bridge. */
const HERE = "10.0.0.254";

const tokenOf = (fleet) => Deno.readTextFileSync(fleet.tokenFile).trim();

function isAlive(pid) {
  try {
    return !/\) Z /.test(Deno.readTextFileSync(`/proc/${pid}/stat`));
  } catch {
    return false;
  }
}

async function assertEnds(child, code, message) {
  await child.waitFor("its end", () => !child.running);
  const result = await child.exit;
  assert.equal(result.code, code, result.stderr);
  assert.match(result.stderr, message);
}

namespaceTest("one machine", async (t) => {
  await using fleet = await startFleet(1);
  const { machines: [a], folder } = fleet;

  await t.step("a program that is missing, or is no etcd, is refused before anything is written", async () => {
    await assertEnds(
      a.up([a], "--etcd", folder.file("nothing")),
      2,
      /is not a program; get it with "quorate etcd install VERSION".*--etcd/,
    );
    await assertEnds(a.up([a], "--etcd", "no-such-etcd"), 2, /"no-such-etcd" is not on PATH/);
    await assertEnds(a.up([a], "--etcd", fleet.release.etcdctl), 2, /does not answer --version as etcd does/);
    assert.ok(!existsSync(a.dir));
  });

  await t.step("a folder with foreign content is refused, and left as it is", async () => {
    folder.write("home/thesis.txt", "");
    const { mode } = Deno.statSync(folder.file("home"));
    await assertEnds(a.up([a], "--node-dir", folder.file("home")), 2, /holds "thesis.txt"; give the node a folder/);
    assert.deepEqual(readdirSync(folder.file("home")), ["thesis.txt"]);
    assert.equal(Deno.statSync(folder.file("home")).mode, mode);
  });

  await t.step("token files are taken as editors save them, and bad ones are named", async () => {
    const token = tokenOf(fleet);
    const up = (text) => a.up([a, { host: HERE }], "--token-file", folder.write("given", text));
    for (const text of [`\ufeff${token}\r\n`, ` ${token}\t\n\n`]) {
      up(text);
      await a.waitFor("waiting");
      assert.equal(Deno.readTextFileSync(join(a.dir, "token")), `${token}\n`);
      await a.wipe();
    }
    await assertEnds(up(token.slice(0, -1)), 2, /holds no token from "quorate token new"/);
    await assertEnds(up(`${token}\n${token}\n`), 2, /one line only/);
    assert.ok(!a.log().includes(token.slice(0, -1)));
  });

  await t.step("a port in use is named, and no cluster is founded", async () => {
    const remedies = [
      [a.host, 2379, "systemctl disable --now etcd"],
      [a.host, 2380, "systemctl disable --now etcd"],
      [a.host, NODE_SUPERVISOR_PORT, "--supervisor-port"],
      ["127.0.0.1", 23790, "--listen"],
    ];
    for (const [host, port, remedy] of remedies) {
      const nowhere = ["--preset=none", "--endpoints=127.0.0.1:1", `--state-dir=${folder.file("squatter")}`];
      await using squatter = a.spawn(["proxy", `--listen=${host}:${port}`, ...nowhere]);
      await squatter.waitForLog(`${host}:${port}`);
      await assertEnds(a.up([a]), 2, new RegExp(`cannot listen on ${host}:${port}: .*${remedy}`));
      assert.ok(!existsSync(join(a.dir, "etcd")));
    }
    await a.wipe();
  });

  await t.step("a peer's clock that is far off holds the founding up, until it is set", async () => {
    let aheadMs = 3_600_000;
    const key = newPrivateKey();
    const wish = { key, commonName: "stand-in", hosts: [HERE], ...ALWAYS_VALID };
    const cert = await makeCertificate(wish, await supervisorsCa(tokenOf(fleet)));
    const hello = { name: "peer", peers: [a.host, HERE], been: false, state: "waiting", endpoints: [] };
    await using _peer = Deno.serve(
      { hostname: HERE, port: NODE_SUPERVISOR_PORT, cert, key, onListen() {} },
      () => new Response(HELLO_FORMAT.encode({ ...hello, timeMs: Date.now() + aheadMs })),
    );
    a.up([a, { host: HERE }]);
    await a.waitFor("waiting", /the clock of 10\.0\.0\.254 is .* ahead of this node's.*set the clocks/);
    aheadMs = -aheadMs;
    await a.waitFor("waiting", /the clock of 10\.0\.0\.254 is .* behind this node's/);
    assert.ok(!existsSync(join(a.dir, "etcd")));
    aheadMs = 0;
    await a.waitFor("waiting", /for a majority of --peers/);
    assert.equal((await a.child.stop(30_000)).code, 0);
    await a.wipe();
  });

  const assertHasData = async () => {
    await a.waitFor("serving");
    using client = new EtcdClient(a.plainUrl);
    await until("the key", async () => await client.get("key") === "value", { detail: () => a.log() });
  };

  await t.step("a second run is refused, and disturbs nothing", async () => {
    a.up([a]);
    await a.waitFor("serving");
    using client = new EtcdClient(a.plainUrl);
    await client.put("key", "value");
    const { settings } = await a.expect(0, "node", "status");
    await using second = a.spawn(["node", "run", "--snapshot-keep", "9"]);
    await assertEnds(second, 5, /a node runs on .* already/);
    assert.deepEqual((await a.expect(0, "node", "status")).settings, settings);
    assert.ok(isAlive(a.etcdPid));
    await assertHasData();
  });

  await t.step("an etcd that is killed is started again", async () => {
    const pid = a.etcdPid;
    Deno.kill(pid, "SIGKILL");
    await a.child.waitFor("another etcd", () => a.etcdPid !== pid);
    assert.match(a.log(), /etcd was ended by SIGKILL.*it will be started again/);
    await assertHasData();
  });
});

namespaceTest("three nodes with short intervals", async (t) => {
  await using fleet = await startFleet(4);
  const { machines: [a, b, c, d], folder } = fleet;
  const nodes = [a, b, c];
  const patient = { timeoutMs: 90_000, intervalMs: 250, detail: () => fleet.logs() };
  await fleet.form(
    nodes,
    ...["--snapshot-cron", "*/4 * * * * *", "--snapshot-keep", "2", "--clear-learners-after", "2s"],
    ...["--compact-interval", "2s", "--defrag-interval", "2s", "--defrag-wasted", "2MB"],
  );
  const token = tokenOf(fleet);
  const { cert: ca } = await supervisorsCa(token);
  const other = (await quorate(["token", "new"])).stdout.trim();
  const tls = ["--cacert", a.tls.ca, "--cert", a.tls.cert, "--key", a.tls.key];
  const members = async () => (await a.expect(0, "member", "list")).members;
  const ask = (path, { password, body, method = "GET" } = {}) =>
    new Promise((resolve, reject) => {
      const headers = {
        ...password && { authorization: `Basic ${btoa(`server:${password}`)}` },
        ...body && { "content-length": body.length },
      };
      request({ host: a.host, port: NODE_SUPERVISOR_PORT, path, method, headers, ca, agent: false }, (response) => {
        Array.fromAsync(response.setEncoding("utf8"))
          .then((parts) => resolve({ status: response.statusCode, text: parts.join("") }), reject);
      }).on("error", reject).end(body);
    });

  await t.step("the supervisor answers /ping and /cacerts to anyone, and the rest only to the token", async () => {
    assert.deepEqual(await ask("/ping"), { status: 200, text: "pong" });
    assert.deepEqual(await ask("/cacerts"), { status: 200, text: ca });
    for (const path of ["/db/info", "/v1/node", "/v1/log"]) {
      for (const password of [undefined, other]) assert.equal((await ask(path, { password })).status, 401, path);
      assert.equal((await ask(path, { password: token })).status, 200, path);
    }
    assert.equal((await ask("/nothing", { password: token })).status, 404);
  });

  await t.step("/db/info has k3s's shape", async () => {
    const expected = (await members()).map(({ id, name }) => {
      const { host } = nodes.find((node) => node.name === name);
      return {
        ID: `${BigInt(`0x${id}`)}`,
        name,
        peerURLs: [`https://${host}:2380`],
        clientURLs: [`https://${host}:2379`],
      };
    });
    const byName = (list) => list.toSorted((x, y) => x.name.localeCompare(y.name));
    await until("the node to have seen the last promotion", async () => {
      const { text } = await ask("/db/info", { password: token });
      assert.deepEqual(byName(JSON.parse(text.replace(/"ID":(\d+)/g, '"ID":"$1"')).members), byName(expected));
      assert.doesNotMatch(text, /"ID":"/);
      return true;
    });
  });

  await t.step("--server finds the members with the token, and refuses with another", async () => {
    const list = (file) => quorate(["member", "list", "--json", "--server", b.host, "--token-file", file, ...tls]);
    assert.equal((await list(fleet.tokenFile)).json().members?.length, 3);
    const { error } = (await list(folder.write("other", other))).json();
    assert.equal(error.kind, "denied", error.message);
    assert.doesNotMatch(b.log(), /without the right token/, "the other token was never sent");
  });

  await t.step("bodies are refused, and failed tries are limited for that address alone", async () => {
    assert.equal((await ask("/db/info", { password: token, body: "x" })).status, 413);
    assert.equal((await ask("/db/info", { password: token, body: "x", method: "POST" })).status, 405);
    const statuses = [];
    while (statuses.length < 11) statuses.push((await ask("/db/info", { password: other })).status);
    assert.match(statuses.join(), /^(401,)+(429,)*429$/);
    assert.equal((await ask("/db/info", { password: token })).status, 429);
    assert.equal((await ask("/ping")).status, 200);
    await d.expect(0, "member", "list", "--preset=none", "--server", a.host, "--token-file", fleet.tokenFile, ...tls);
    for (const secret of [token, other]) assert.ok(!a.log().includes(secret));
  });

  await t.step("a name that is taken is refused", async () => {
    await assertEnds(d.up(fleet.machines, "--name", b.name), 5, /the name cp2 belongs to cp2.*give another --name/);
    assert.equal((await members()).length, 3);
    await d.wipe();
  });

  await t.step("a dead joiner's learner is cleared", async () => {
    const script = `#!/bin/sh\n[ "$1" != --version ] || exec ${shellQuote(fleet.release.etcd)} "$1"\nexec sleep 1d\n`;
    d.up(fleet.machines, "--etcd", fleet.program("stuck", folder.write("stuck", script, 0o755)));
    await d.child.waitForLog("runs as process", patient);
    assert.deepEqual((await members()).filter(({ learner }) => learner).length, 1);
    await d.powerOff();
    await until("the learner to go", async () => (await members()).length === 3, patient);
    assert.match(nodes.map((node) => node.log()).join(), /clearing the learner/);
  });

  await t.step("snapshots are saved, pruned and catalogued", async () => {
    const onDisk = ({ dir }) =>
      readdirSync(join(dir, "snapshots")).filter((name) => !name.startsWith(".")).map((name) =>
        join(dir, "snapshots", name)
      );
    const early = await until("a snapshot of each", () => {
      const places = nodes.map((node) => onDisk(node)[0]);
      return places.every(Boolean) && places;
    }, patient);
    await until("those to be pruned, and the catalog to list the rest", async () => {
      // The joiner that died may have saved its first snapshot, and a retired node's entries stay.
      const listed = (await a.expect(0, "snapshot", "list")).snapshots.map(({ place }) => place)
        .filter((place) => !place.startsWith(d.dir));
      assert.deepEqual(early.filter(existsSync), []);
      assert.deepEqual(nodes.map((node) => onDisk(node).length), [2, 2, 2]);
      assert.deepEqual(listed.sort(), nodes.flatMap(onDisk).sort());
      return true;
    }, patient);
    await a.expect(0, "snapshot", "verify", onDisk(a).sort().at(-1));
  });

  await t.step("history is compacted, and each member's waste is defragmented", async () => {
    using client = new EtcdClient(nodes.map(({ clientUrl }) => clientUrl), a.tls);
    // The files tell nothing, since etcd grows them ahead of need.
    const sizes = async () => {
      const args = ["endpoint", "status", "--cluster", "-w", "json", "--endpoints", a.clientUrl, ...tls];
      return (await mustRun(fleet.release.etcdctl, args)).json().map(({ Status }) => Status.dbSize);
    };
    const revision = await client.put("key", "old");
    await client.put("key", "new");
    for (let index = 0; index < 8; index++) await client.ask("fill", { keys: [`/waste/${index}`], valueBytes: 1e6 });
    await until("the databases to grow", async () => (await sizes()).every((size) => size > 8e6), patient);
    await client.deletePrefix("/waste/");
    const isCompacted = () => client.get("key", revision).then(() => false, (error) => /compacted/.test(error.message));
    await until("the old revision to go", isCompacted, patient);
    await until("the databases to shrink", async () => (await sizes()).every((size) => size < 2e6), patient);
    for (const node of nodes) await node.child.waitForLog(`defragmented ${node.name}`);
    assert.equal(await client.get("key"), "new");
    await fleet.waitHealthy(nodes);
  });
});
