// @plan etcd=3.7 seconds=120 cores=0.8
// Managed nodes across an upgrade from the first release that had them. A clone without that commit has no such tests.
import assert from "node:assert/strict";
import { join } from "node:path";
import { releasedBinary, RELEASES } from "../../../scripts/tools/released.ts";
import { assertFlagsKept, flagsOfRelease, lostFacts } from "../../released/release.ts";
import { fieldsOf, metricsOf } from "../../released/tour.ts";
import { startApiserver, startConfigMapWriter } from "../../rig/apiserver.ts";
import { journalReaches } from "../../rig/journal.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";
import { quorateBinary } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

const old = await releasedBinary(RELEASES[1]);

/** Runs every command that this release added on a lone node, and notes what a script could rely on. */
async function tourOfNode(binary) {
  await using fleet = await startFleet(1);
  const { machines: [a], folder } = fleet;
  a.binary = binary;
  const outputs = {};
  const run = async (line, ...more) => {
    const result = await a.quorate([...line.split(" "), ...more, "--json"]);
    outputs[line] = [`exit ${result.code}: code`, ...fieldsOf(result.json())];
  };
  await run("node status --timeout 9s");
  await fleet.form([a], "--journal", "--snapshot-to", folder.file("backups"));
  await a.child.waitForLog("journalling");
  const lines = [
    ...[
      "token new",
      "node status",
      "node up --foreground",
      "node up --dry-run",
      "node restart --dry-run",
      "node restart",
    ],
    ...[
      "cert issue app --out app",
      "cert list",
      "cert rotate-ca --dry-run",
      "cert rotate-ca",
      "cert rotate-ca --force",
    ],
    ...["metrics", "du", "top --for 1s", "kv put /key --if-revision 0", "node reset", "node leave"],
  ];
  for (const line of lines) await run(line);
  outputs.metricsText = metricsOf((await a.quorate(["metrics"])).stdout);
  outputs.stop = [`exit ${(await a.child.stop(30_000)).code}: code`];
  for (const line of ["node status --timeout 8s", "node reset --dry-run", "node reset --timeout 1m"]) await run(line);
  a.start();
  await a.waitFor("serving");
  for (const line of ["node leave --force", "node leave --dry-run"]) await run(line);
  return outputs;
}

for (const release of old ? [old] : []) {
  Deno.test("every command, flag, variable and default is still there", () => assertFlagsKept(flagsOfRelease(release)));

  namespaceTest("every exit code, JSON field and metric of a node's commands is still there", async () => {
    const promised = await tourOfNode(release);
    assert.ok(Object.values(promised).flat().length > 150);
    assert.deepEqual(lostFacts(promised, await tourOfNode(quorateBinary())), []);
  });

  namespaceTest(
    "its nodes are upgraded one at a time, in the middle of a change of the CA, and no request fails",
    async () => {
      await using fleet = await startFleet(3);
      const { machines, machines: [a, b], folder } = fleet;
      const [location, client] = [folder.file("backups"), folder.file("client")];
      for (const machine of machines) machine.binary = release;
      const clusterId = await fleet.form(machines, "--journal", "--snapshot-to", location);
      const firstCa = Deno.readTextFileSync(a.tls.ca);
      await b.expect(0, "cert", "issue", "client", "--out", client);
      await b.expect(0, "cert", "issue", "lost", "--out", folder.file("lost"));
      await a.expect(5, "cert", "rotate-ca");
      await fleet.waitHealthy(machines);
      // The API server's own machine is upgraded too, and its proxy stops meanwhile.
      await using api = await startApiserver({ etcdUrl: a.plainUrl });
      await using writer = startConfigMapWriter(api, { pauseMs: 50 });

      for (const machine of machines) {
        await writer.waitForWrites(5);
        machine.binary = quorateBinary();
        const { state, reloadNeeded, settings } = await machine.expect(0, "node", "status");
        assert.deepEqual([state, reloadNeeded], ["serving", true]);
        assert.match((await machine.expect(5, "node", "reload")).error.message, /older quorate.*systemctl restart/);
        await machine.expect(0, "maintenance", "begin", "--self");
        assert.equal((await machine.child.stop(60_000)).code, 0);
        machine.start();
        await machine.waitFor("serving");
        await machine.expect(0, "maintenance", "end", "--self");
        assert.deepEqual((await machine.expect(0, "node", "status")).settings, settings);
        assert.equal(await fleet.waitHealthy(machines), clusterId);
        if (machine === a) {
          assert.match((await a.expect(5, "client", "remove", "lost")).error.message, /older quorate runs on cp2, cp3/);
        }
      }
      const { findings } = await a.expect(3, "doctor", "--skip", "disk,network,leader,data");
      const remedies = findings.filter(({ check }) => check === "clients").map(({ remedy }) => remedy);
      assert.ok(
        remedies.includes(`on cp2, run: quorate cert issue client --out ${client} --lifetime 365d`),
        `${remedies}`,
      );
      assert.match((await a.expect(5, "client", "remove", "lost")).error.message, /cannot be revoked.*cert rotate-ca/);
      await a.expect(0, "node", "reload");
      assert.deepEqual((await a.expect(5, "cert", "rotate-ca")).error.clients.map(({ name }) => name), ["client"]);
      await b.expect(0, "cert", "issue", "client", "--out", client);
      assert.deepEqual((await a.expect(0, "cert", "rotate-ca")).phases, ["reissue", "drop"]);
      assert.equal((await a.expect(0, "client", "remove", "lost")).changed, false);
      for (const { tls } of machines) assert.ok(!Deno.readTextFileSync(tls.ca).includes(firstCa));
      await fleet.waitHealthy(machines);
      const [ca, cert, key] = ["ca.crt", "client.crt", "client.key"].map((name) => join(client, name));
      await a.expect(0, "health", "--cacert", ca, "--cert", cert, "--key", key);
      await writer.waitForWrites(5);
      await writer.stop();
      assert.deepEqual(writer.failures, [], fleet.logs());
      console.log(`${writer.acknowledged.length} writes, ${writer.failures.length} failed`);

      using etcd = a.client();
      const revision = await until("a last write", () => etcd.put("last", "write"));
      assert.equal((await journalReaches(location, revision, a.child)).length, 1, "the release's chain goes on");
      assert.equal((await a.expect(0, "snapshot", "drill")).compared, true);
    },
  );
}
