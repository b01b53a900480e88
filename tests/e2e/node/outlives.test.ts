// @plan etcd=3.7 seconds=50 cores=0.5
// etcd does not share the fate of the node's process, nor the proxy that of its member.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { processInfo } from "../../../lib/sys/processes.ts";
import { EtcdClient } from "../../rig/client.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";
import { mustRun } from "../../rig/process.ts";
import { quorateBinary } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

const REJECTED = /rejected connection/g;

namespaceTest("a lone node's etcd outlives it", async (t) => {
  await using fleet = await startFleet(1);
  const { machines: [a], folder } = fleet;
  const install = (source) => {
    Deno.copyFileSync(source, folder.file("quorate.new"));
    Deno.renameSync(folder.file("quorate.new"), a.binary = folder.file("quorate"));
  };
  install(quorateBinary());
  // The real program, since the fleet's script would end it with the node.
  await fleet.form([a], "--etcd", fleet.release.etcd);
  const status = async () => (await a.quorate(["node", "status", "--json"])).json();
  const assertServes = async (pid) => {
    await a.waitFor("serving");
    using client = new EtcdClient(a.plainUrl);
    await client.put("key", "value");
    assert.equal((await status()).etcdPid, pid);
  };
  /** Each is a line in etcd's log. */
  const knock = async (times) => {
    for (let count = 0; count < times; count++) {
      using connection = await Deno.connect({ hostname: a.host, port: 2379 });
      await connection.write(new TextEncoder().encode("GET / HTTP/1.0\r\n\r\n"));
      await connection.read(new Uint8Array(100)).catch(() => {});
    }
  };
  const rejections = () => a.wholeLog().match(REJECTED)?.length ?? 0;

  await t.step("a killed node's etcd serves on, and the next node takes it over with its log, twice", async () => {
    const pid = a.etcdPid;
    for (const _ of [1, 2]) {
      const before = rejections();
      await a.child.kill();
      await knock(3);
      using client = a.client();
      await client.put("key", "without a node");
      const { state, why, etcdPid } = await status();
      assert.deepEqual([state, etcdPid, /runs on/.test(why)], ["stopped", pid, true]);
      a.start();
      await assertServes(pid);
      await a.child.waitFor("the lines from meanwhile", () => rejections() >= before + 3);
      assert.equal(rejections(), before + 3);
    }
  });

  await t.step("a frozen node blocks nothing, and loses no line", async () => {
    const before = rejections();
    a.child.freeze();
    // etcd logs the same message only 100 times a second.
    const unread = () => Deno.readTextFileSync(`/proc/${a.etcdPid}/fd/2`).match(REJECTED)?.length ?? 0;
    await until("twice as much as a pipe holds", () => knock(50).then(() => unread() > 520), { intervalMs: 500 });
    const lines = unread();
    using client = a.client();
    await client.put("key", "beside a frozen node");
    assert.match((await a.expect(4, "node", "status")).why, /may be frozen/);
    a.child.signal("SIGCONT");
    await a.child.waitFor("the backlog", () => rejections() >= before + lines);
    await until("the log's memory to be given back", () => Deno.statSync(`/proc/${a.etcdPid}/fd/2`).blocks <= 16);
  });

  await t.step("a reload runs the installed file in the same process, and refuses one that cannot run", async () => {
    await a.expect(0, "node", "restart");
    const pid = a.etcdPid;
    assert.equal((await status()).reloadNeeded, false);
    install(folder.write("broken", "#!/bin/sh\necho 'error: cut short' >&2; exit 1\n", 0o755));
    a.binary = quorateBinary();
    assert.match((await a.expect(5, "node", "reload")).error.message, /cut short.*the running process goes on/);
    for (const _ of [1, 2]) {
      install(quorateBinary());
      assert.match((await a.quorate(["node", "status"])).stdout, /not the one that runs.*quorate node reload/);
      assert.equal((await a.expect(0, "node", "reload", "--dry-run")).dryRun, true);
      assert.equal((await status()).reloadNeeded, true);
      assert.equal((await a.expect(0, "node", "reload")).serving, true);
      assert.deepEqual([(await status()).reloadNeeded, (await status()).pid], [false, a.child.pid]);
      await assertServes(pid);
    }
  });

  await t.step("an etcd that was taken over is started again when it ends, and leaves no zombie", async () => {
    const pid = a.etcdPid;
    Deno.kill(pid, "SIGKILL");
    await a.child.waitFor("another etcd", () => a.etcdPid !== pid);
    assert.match(a.child.log(), /etcd was ended by SIGKILL/);
    assert.ok(!readdirSync("/proc").includes(`${pid}`));
    await assertServes(a.etcdPid);
  });

  await t.step("no core dump holds the memory of either", () => {
    for (const pid of [a.child.pid, a.etcdPid]) {
      assert.equal(Number(Deno.readTextFileSync(`/proc/${pid}/coredump_filter`)), 0);
    }
  });

  await t.step("other flags for etcd restart it, and a stop ends the one that was taken over", async () => {
    const first = a.etcdPid;
    await a.child.kill();
    a.start("--etcd-arg=--log-level=warn");
    await a.waitFor("serving");
    const second = a.etcdPid;
    assert.deepEqual([processInfo(first), second !== first], [undefined, true]);
    await a.child.kill();
    a.start();
    await assertServes(second);
    assert.equal((await a.child.stop(30_000)).code, 0);
    assert.equal(processInfo(second), undefined);
  });

  await t.step("an etcd whose folder was made anew is not taken over", async () => {
    a.start();
    await a.waitFor("serving");
    const pid = a.etcdPid;
    await a.child.kill();
    Deno.renameSync(a.dir, `${a.dir}.old`);
    a.up([a]);
    await a.waitFor("serving");
    assert.equal(processInfo(pid), undefined);
  });
});

namespaceTest("the proxy serves the other members, whatever ails its own", async (t) => {
  await using fleet = await startFleet(3);
  const { machines, machines: [, , c] } = fleet;
  const onMachine = (...argv) => mustRun(c.enter[0], [...c.enter.slice(1), ...argv]);
  await fleet.form(machines);
  const assertProxies = async () => {
    using client = new EtcdClient(c.plainUrl);
    await until("a write", () => client.put("key", "value"), { detail: () => fleet.logs() });
  };
  await c.child.stop(30_000);

  await t.step("a disk that is read-only", async () => {
    await onMachine("mount", "-n", "--bind", "-o", "ro", c.dir, c.dir);
    await c.start().waitForLog(/read-only file system.*it will be started again/);
    await assertProxies();
    await c.expect(4, "node", "status");
    assert.equal((await c.child.stop(30_000)).code, 0);
    await onMachine("umount", "-n", c.dir);
  });

  await t.step("a program that is gone, and a port that is taken", async () => {
    const nowhere = ["--preset=none", "--endpoints=127.0.0.1:1", `--state-dir=${fleet.folder.file("squatter")}`];
    await using squatter = c.spawn(["proxy", `--listen=${c.host}:23792`, ...nowhere]);
    await squatter.waitForLog("listening");
    for (const path of [fleet.folder.file("bin/etcd"), `${c.dir}/bin/etcd`]) Deno.removeSync(path);
    await c.start().waitForLog(/cannot be run.*it will be started again/);
    await assertProxies();
    fleet.program("etcd", fleet.release.etcd);
    await c.waitFor("failed", /cannot listen on 10\.0\.0\.3:23792/);
    await squatter.kill();
    await fleet.waitHealthy(machines);
  });
});
