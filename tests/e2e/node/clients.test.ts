// @plan etcd=3.7 since=3.5 seconds=125 cores=0.75
import assert from "node:assert/strict";
import { X509Certificate } from "node:crypto";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { CONFIG_MAPS, startApiserver, startConfigMapWriter } from "../../rig/apiserver.ts";
import { EtcdClient } from "../../rig/client.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";
import { createAuthority, httpClient } from "../../rig/pki.ts";
import { startPatroni } from "../../rig/postgres.ts";
import { fingerprint } from "../../rig/snapshots.ts";
import { until } from "../../rig/wait.ts";
import { Writer } from "../../rig/writers.ts";

const RENEWALS = 3;

const filesIn = (dir) => ({ ca: join(dir, "ca.crt"), cert: join(dir, "client.crt"), key: join(dir, "client.key") });
const statsIn = (dir, pick) => Object.values(filesIn(dir)).map((path) => pick(Deno.statSync(path)));

async function get(url, tls) {
  using client = httpClient(tls);
  return await (await fetch(url, { client })).text();
}

/** An open connection outlives its certificate, so each write here makes a new one, and with it a handshake. */
function startDiallingWriter(url) {
  const put = async (key, value) => {
    using client = new EtcdClient(url);
    await client.put(key, value);
  };
  return new Writer({ put, close() {} }, { pauseMs: 1000 });
}

namespaceTest("real clients outlive the renewals of 60-second certificates", async (t) => {
  await using fleet = await startFleet(3);
  const { machines, machines: [a, b, c], folder } = fleet;
  await fleet.form(machines, "--cert-lifetime", "60s");
  const issue = (code, name, ...flags) => b.expect(code, "cert", "issue", name, "--out", folder.file(name), ...flags);

  await using clients = new AsyncDisposableStack();
  const api = clients.use(await startApiserver({ etcdUrl: a.plainUrl }));
  const watch = clients.use(await api.watch(CONFIG_MAPS));
  const apiWriter = clients.use(startConfigMapWriter(api, { pauseMs: 100 }));
  const writers = [apiWriter, ...machines.map(({ plainUrl }) => clients.use(startDiallingWriter(plainUrl)))];
  await issue(0, "patroni", "--no-cn");
  const { ca: cacert, cert, key } = filesIn(folder.file("patroni"));
  const etcd3 = { hosts: "127.0.0.1:23790", use_proxies: true, protocol: "https", cacert, cert, key };
  const patroni = clients.use(await startPatroni("pg1", etcd3, b.enter));
  const etcd = clients.use(new EtcdClient(c.plainUrl));
  const lock = await etcd.range("/service/demo/leader");
  const signings = () =>
    machines.flatMap((machine) =>
      ["member", "client"].map((holder) => machine.log().split(`signed a new ${holder} certificate`).length - 1)
    );
  const [before, pids] = [signings(), machines.map(({ etcdPid }) => etcdPid)];

  await t.step("cert issue keeps the key private, and a rerun changes nothing", async () => {
    const dir = folder.file("app");
    assert.equal((await issue(0, "app")).changed, true);
    assert.deepEqual(statsIn(dir, ({ mode }) => mode & 0o777), [0o644, 0o644, 0o600]);
    const subjectIn = (name) => new X509Certificate(Deno.readTextFileSync(filesIn(folder.file(name)).cert)).subject;
    assert.match(subjectIn("app"), /^CN=app$/m);
    assert.doesNotMatch(subjectIn("patroni") ?? "", /CN=/);
    const state = () => [fingerprint(dir), statsIn(dir, ({ ino, mtime }) => [ino, mtime])];
    const first = state();
    assert.equal((await issue(0, "app")).changed, false);
    assert.deepEqual(state(), first);
  });

  await t.step("--owner hands the files over, and a renewal leaves them so", async () => {
    const dir = folder.file("app");
    const owners = () => statsIn(dir, ({ uid, gid }) => `${uid}:${gid}`);
    const contents = fingerprint(dir);
    assert.equal((await issue(0, "app", "--owner", "1234:5678")).changed, true);
    assert.deepEqual([owners(), fingerprint(dir)], [Array(3).fill("1234:5678"), contents]);
    await issue(0, "app", "--lifetime", "1h");
    assert.notEqual(fingerprint(dir)["client.crt"], contents["client.crt"]);
    assert.deepEqual(owners(), Array(3).fill("1234:5678"));
    assert.match((await issue(2, "app", "--owner", "nobody-at-all")).error.message, /is not a user/);
  });

  await t.step("a folder with another CA's files is refused, until --force", async () => {
    const dir = folder.file("foreign");
    await (await createAuthority(dir)).issue("client");
    const contents = fingerprint(dir);
    assert.match((await issue(5, "foreign")).error.message, /not of this CA/);
    assert.deepEqual(fingerprint(dir), contents);
    await issue(0, "foreign", "--force");
    assert.match(await get(`${a.clientUrl}/version`, filesIn(dir)), /etcdserver/);
  });

  await t.step("a client's certificate opens the client port, and not the peer port", async () => {
    const peerUrl = `https://${a.host}:2380/version`;
    const member = join(b.dir, "pki/member.pem");
    assert.match(await get(peerUrl, { ca: b.tls.ca, cert: member, key: member }), /etcdserver/);
    for (const tls of [filesIn(folder.file("app")), filesIn(folder.file("patroni")), b.tls]) {
      assert.match(await get(`${a.clientUrl}/version`, tls), /etcdserver/);
      await assert.rejects(get(peerUrl, tls));
    }
    assert.match((await issue(2, "quorate-member")).error.message, /the members' own name/);
    assert.ok(!readdirSync(folder.path).includes("quorate-member"));
  });

  await t.step("no request fails, and Patroni keeps its lock", async () => {
    await until(`${RENEWALS} renewals`, () => signings().every((count, index) => count >= before[index] + RENEWALS), {
      timeoutMs: 180_000,
      intervalMs: 1000,
      detail: () => fleet.logs(),
    });
    const rounds = patroni.roundsAsLeader();
    await Promise.all(writers.map((writer) => writer.waitForWrites(2).then(() => writer.stop())));
    await patroni.child.waitFor("another round as the leader", () => patroni.roundsAsLeader() > rounds);

    assert.deepEqual(writers.flatMap(({ failures }) => failures), [], fleet.logs());
    const written = apiWriter.acknowledged.map(({ key }) => key);
    const seen = () =>
      watch.events.map(({ object }) => object.metadata.name).filter((name) => name?.startsWith(apiWriter.prefix));
    await until("the last event", () => seen().length >= written.length);
    assert.deepEqual(seen().slice(0, written.length), written);
    assert.equal(watch.closed, undefined);
    assert.equal(lock[0].value, "pg1");
    assert.deepEqual(await etcd.range("/service/demo/leader"), lock, "the lock was never taken anew");
    assert.doesNotMatch(patroni.child.log(), /demot|ERROR/);
    assert.deepEqual(machines.map(({ etcdPid }) => etcdPid), pids, "no etcd was restarted");
    for (const { child } of machines) assert.doesNotMatch(child.log(), /certificate has expired/);
  });
});
