// @plan etcd=3.7 since=3.7 seconds=125 cores=0.5
import assert from "node:assert/strict";
import { etcdRelease } from "../../../scripts/tools/etcd.ts";
import { LAYOUTS, startEstate, startTenants, takeOverTwice } from "../../rig/estates.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { until } from "../../rig/wait.ts";

namespaceTest("a cluster as Autobase lays it out", async (t) => {
  await using estate = await startEstate(LAYOUTS.autobase, (await etcdRelease("3.6")).etcd);
  await using tenants = await startTenants(estate, LAYOUTS.autobase);
  const [first] = estate.servers;
  await t.step("is taken over, handed back and taken over again", () => takeOverTwice(estate, tenants));

  await t.step("etcd keeps its variable for Go, and its files are renewed by whoever did so before", async () => {
    await first.run("tr '\\0' '\\n' < /proc/$(pgrep -x etcd)/environ | grep ^GOMAXPROCS=");
    await estate.authority.issue("renewed", { hosts: ["10.0.0.1", "127.0.0.1"] });
    await first.run("for part in key crt; do cat /mnt/pki/renewed.$part > /etc/etcd/tls/server.$part; done");
    await until(
      "the node to follow",
      async () => (await first.shell("quorate cert list | grep 'client.pem.*CN=renewed'")).code === 0,
      { intervalMs: 1000 },
    );
    await first.run("quorate health");
  });

  await t.step("changes that would cut the member off are refused, with the way", async () => {
    const refusals = [
      ["--unset member-cert,member-key,member-cacert,peer-cert,peer-key,peer-cacert", 5, /cert rotate-ca/],
      ["--insecure-http --unset peer-cert,peer-key,peer-cacert", 5, /between TLS and plain HTTP/],
      ["--etcd-user root", 5, /systemctl stop quorate-node/],
      ["--member-cert /mnt/pki/cp2.crt --member-key /mnt/pki/cp2.key", 2, /does not cover 10.0.0.1/],
    ];
    for (const [flags, code, message] of refusals) {
      assert.match((await first.run(`quorate node up ${flags}`, code)).stderr, message);
    }
    await first.run("echo >> /etc/etcd/etcd.conf");
    assert.match((await first.run("quorate node hand-back", 5)).stderr, /etcd.conf" has changed/);
    assert.match((await first.run("quorate cert issue app --out app", 5)).stderr, /do not sign/);
  });
});
