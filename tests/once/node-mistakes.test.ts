import assert from "node:assert/strict";
import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { namespaceTest } from "../rig/namespace.ts";
import { startFleet } from "../rig/nodes.ts";
import { until } from "../rig/wait.ts";

namespaceTest("an operator's slips cost nothing", async (t) => {
  await using fleet = await startFleet(3);
  const { machines, machines: [a, b, c] } = fleet;
  await fleet.form(machines);
  const refusal = async (...flags) => (await c.expect(5, "node", "up", "--foreground", ...flags)).error.message;

  await t.step("a token file that is gone, and a name that is taken", async () => {
    await c.child.stop();
    assert.match(await refusal("--name", "cp2"), /belongs to cp2/);
    const authority = Deno.readTextFileSync(join(c.dir, "pki/authority.json"));
    rmSync(join(c.dir, "token"));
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
