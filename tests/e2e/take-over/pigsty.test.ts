// @plan etcd=3.7 since=3.5 seconds=130 cores=0.6
import assert from "node:assert/strict";
import { defaultEtcd } from "../../../scripts/tools/etcd.ts";
import { LAYOUTS, ROOT_PASSWORD, startEstate, startTenants, takeOverTwice } from "../../rig/estates.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { mustRun } from "../../rig/process.ts";

namespaceTest("a cluster as Pigsty lays it out, with etcd's users", async (t) => {
  const { etcd, etcdctl } = await defaultEtcd();
  await using estate = await startEstate(LAYOUTS.pigsty, etcd);
  const { servers: [first, ...others], tls: { ca, cert, key }, urls, flags } = estate;
  for (
    const words of [["user", "add", `root:${ROOT_PASSWORD}`], ["user", "grant-role", "root", "root"], [
      "auth",
      "enable",
    ]]
  ) {
    await mustRun(etcdctl, [`--endpoints=${urls[0]}`, `--cacert=${ca}`, `--cert=${cert}`, `--key=${key}`, ...words]);
  }

  await t.step("is taken over, handed back and taken over again", async () => {
    assert.match(
      (await first.run("quorate node take-over --token-file token", 7)).stderr,
      /--user and --password-file/,
    );
    await using tenants = await startTenants(estate, LAYOUTS.pigsty);
    await takeOverTwice(estate, tenants);
  });

  await t.step("the settings are those of its file, and the password is in none of them", async () => {
    const { settings } = (await first.run("quorate node settings --json")).json();
    for (const arg of ["--client-cert-auth=false", "--grpc-keepalive-timeout=30000000000ns", "--enable-pprof=false"]) {
      assert.ok(settings["etcd-arg"].includes(arg), arg);
    }
    assert.match((await first.run("quorate node up --etcd-arg=--max-txn-ops=256", 5)).stderr, /could lock clients out/);
    assert.deepEqual([settings["bind-address"], settings.user, settings.san], ["0.0.0.0", "root", ["etcd.example"]]);
    await first.run(
      "! (quorate node settings; journalctl; ps -ef; cat /var/lib/quorate-take-over.json) | grep 's[ ]secret'",
    );
  });

  await t.step("it has a journal and passes a drill, and is reset after losing its quorum", async () => {
    await first.run("quorate node up --journal; echo kept | quorate kv put key; quorate snapshot save");
    await first.run(
      "until quorate snapshot list --json | grep -q fromRevision; do sleep 0.5; done; quorate snapshot drill",
    );
    for (const server of others) await server.run("systemctl stop quorate-node");
    await first.run("quorate node reset --lost etcd2,etcd3; quorate kv get key | grep kept");
    await Promise.all(others.map((server) => server.run(`quorate node up --rejoin ${flags} --timeout 1m`)));
    await estate.waitHealthy();
  });
});
