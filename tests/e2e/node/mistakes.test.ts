// @plan etcd=3.7 seconds=80 cores=0.6
import assert from "node:assert/strict";
import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { requestChange } from "../../../lib/node/commands/waiting.ts";
import { basisOf } from "../../../lib/node/rules/change.ts";
import { NodeStore } from "../../../lib/node/state/store.ts";
import { overlappingTurns } from "../../../scripts/chaos/check/quorum.ts";
import { stopsInLog } from "../../../scripts/chaos/nodes/records.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";
import { until } from "../../rig/wait.ts";

const quiet = { signal: new AbortController().signal, log: { info() {}, warn() {} } };

namespaceTest("an operator's slips cost nothing", async (t) => {
  await using fleet = await startFleet(3);
  const { machines, machines: [a, b, c] } = fleet;
  // Or the nodes would cure the alarm that this test raises.
  await fleet.form(machines, "--defrag-interval", "0");
  const refusal = async (...flags) => (await c.expect(5, "node", "up", "--foreground", ...flags)).error.message;

  await t.step("under NOSPACE a node restarts only when told to, and never for the quorum's last voter", async () => {
    using client = a.client();
    const id = await client.memberId();
    await client.setAlarm(id, "NOSPACE");
    const before = c.etcdPid;
    assert.match(
      (await c.expect(9, "node", "restart")).error.message,
      /NOSPACE.*--allow-outage, on one node at a time/,
    );
    await c.expect(9, "node", "restart", "--dry-run");
    assert.equal(c.etcdPid, before);

    // A frozen node is one that has not been heard to rest, though its etcd is up.
    b.child.freeze();
    const { error } = await c.expect(5, "node", "restart", "--allow-outage").finally(() => b.child.signal("SIGCONT"));
    assert.match(error.message, /cp2 .*may be about to restart too \(its node gave no answer/);
    assert.equal(c.etcdPid, before);

    // The failure cannot be written down for the others, which must not keep this node from serving.
    const script = `#!/bin/sh\n[ "$1" != --version ] || exec ${fleet.release.etcd} "$1"\nexit 2\n`;
    const broken = fleet.folder.write("bin/broken", script, 0o755);
    const failed = await c.expect(1, "node", "restart", "--allow-outage", "--etcd", broken);
    assert.match(failed.error.message, /the member is back on etcd/);
    await c.waitFor("serving");

    for (let round = 0; round < 3; round++) {
      await Promise.all(machines.map((machine) => machine.quorate(["node", "restart", "--allow-outage"])));
      for (const machine of machines) await machine.waitFor("serving");
    }
    assert.deepEqual(overlappingTurns(machines.flatMap((machine) => stopsInLog(machine.wholeLog(), 0))), []);

    // As `node up` asks a service.
    const store = new NodeStore(c.dir);
    const saved = await store.readConfiguration();
    const settings = { ...saved, flags: [...saved.flags, "--etcd-arg=--quota-backend-bytes=3000000000"] };
    const wish = {
      basis: basisOf(saved.flags),
      settings,
      newProcess: false,
      allowOutage: true,
      force: false,
      patienceMs: 60_000,
    };
    const raiseQuota = () => requestChange(store, wish, { ...quiet, env: {} });
    // A frozen node again, whose etcd misses the first look and is up in a later one.
    const [own, late] = [c.etcdPid, b.etcdPid];
    b.child.freeze();
    Deno.kill(late, "SIGSTOP");
    await Promise.all([
      assert.rejects(raiseQuota, { kind: "refused" }),
      c.child.waitForLog("quorum needs 2").finally(() => Deno.kill(late, "SIGCONT")),
    ]).finally(() => b.child.signal("SIGCONT"));
    assert.equal(c.etcdPid, own);

    await b.powerOff();
    await assert.rejects(raiseQuota, /quorum needs 2.*bring them back first$/);
    b.start();
    await b.waitFor("serving");
    await raiseQuota();
    await until(
      "the new quota",
      async () => /^quorate_member_quota_bytes.*cp3.* 3000000000$/m.test((await a.quorate(["metrics"])).stdout),
    );
    await c.waitFor("serving");
    await client.setAlarm(id, "NOSPACE", false);
    await fleet.waitHealthy(machines);
  });

  await t.step("a token file that is gone, and a name that is taken", async () => {
    await c.child.stop();
    assert.match(await refusal("--name", "cp2"), /belongs to cp2/);
    const authority = Deno.readTextFileSync(join(c.dir, "pki/authority.json"));
    for (const name of ["token", "pki/token.json"]) rmSync(join(c.dir, name));
    const other = fleet.folder.write("other", (await c.expect(0, "token", "new")).token);
    for (const flags of [[], ["--token-file", other]]) assert.match(await refusal(...flags), /is missing/);
    c.up(machines);
    await fleet.waitHealthy(machines);
    assert.equal(Deno.readTextFileSync(join(c.dir, "pki/authority.json")), authority);
  });

  await t.step("a wiped member with no --peers founds nothing", async () => {
    await c.child.stop();
    Deno.renameSync(c.dir, `${c.dir}.kept`);
    assert.match(await refusal("--token-file", fleet.tokenFile), /dials etcd's peer port at 10\.0\.0\.3/);
    assert.ok(!existsSync(c.dir));
    Deno.renameSync(`${c.dir}.kept`, c.dir);
  });

  await t.step("a node that leaves without its data still removes its member", async () => {
    rmSync(join(c.dir, "etcd"), { recursive: true });
    await c.expect(0, "node", "leave");
    await fleet.waitHealthy([a, b]);
  });

  await t.step("a peer that serves another cluster is reported", async () => {
    await c.wipe();
    await c.up([c]).waitForLog("serving: ");
    await until("doctor's finding", async () => {
      const { findings } = (await a.quorate(["doctor", "--json"])).json();
      return findings.some(({ message }) => /two clusters: cp\d sees that 10\.0\.0\.3 serves/.test(message));
    }, { timeoutMs: 90_000, intervalMs: 2000 });
  });
});
