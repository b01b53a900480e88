// @plan etcd=3.7 since=3.7 seconds=170 cores=0.7
import assert from "node:assert/strict";
import { etcdRelease } from "../../../scripts/tools/etcd.ts";
import { tool } from "../../../scripts/tools/tool.ts";
import { LAYOUTS, startEstate, startTenants, takeOverTwice } from "../../rig/estates.ts";
import { namespaceTest } from "../../rig/namespace.ts";

namespaceTest("a cluster as Kubespray lays it out", async (t) => {
  await using estate = await startEstate(LAYOUTS.kubespray, await tool("upgradable-etcd"));
  const { servers, servers: [first, second, third], site: { shared }, tls } = estate;

  await t.step("a bare command goes by the proxy's settings, and node up founds nothing beside it", async () => {
    const files = ["CACERT=ca", "CERT=member", "KEY=member-key"].map((each) =>
      each.replace("=", "=/etc/ssl/etcd/ssl/")
    );
    await first.run(`printf 'QUORATE_%s.pem\\n' ${files.join(" ")} > /etc/default/quorate; quorate health`);
    assert.match((await first.run("quorate node up", 5)).stderr, /etcd.service is enabled.*node take-over/);
  });

  await t.step("is taken over, handed back and taken over again", async () => {
    await using tenants = await startTenants(estate, LAYOUTS.kubespray);
    await takeOverTwice(estate, tenants);
  });

  const issued = {
    ca: shared.file("app/ca.crt"),
    cert: shared.file("app/client.crt"),
    key: shared.file("app/client.key"),
  };
  const write = async (files) => {
    using client = estate.client(files);
    await client.put("key", "kept", 3000);
  };
  await t.step("moves to the nodes' own CA, and waits for the operator before each lock-out", async () => {
    assert.match((await first.run("quorate cert rotate-ca --force", 5)).stderr, /--clients-ready reissue/);
    await write(tls);
    await first.run("quorate cert issue app --out /mnt/app");
    await write(issued);
    assert.match((await second.run("quorate node hand-back", 5)).stderr, /the nodes' own CA/);
    assert.match((await first.run("quorate cert rotate-ca --clients-ready reissue", 5)).stderr, /--clients-ready drop/);
    await write({ ...tls, ca: issued.ca });
    await first.run("quorate cert rotate-ca --clients-ready drop");
    await write(issued);
    await assert.rejects(write({ ...tls, ca: issued.ca }));
    await second.run("rm -r /etc/ssl/etcd; quorate health; ! quorate node settings | grep -e -cert");
    await second.run(
      "openssl x509 -in /var/lib/quorate-node/pki/member.pem -noout -checkhost etcd.example | grep 'does match'",
    );
  });

  await t.step("goes from etcd 3.5 to 3.6", async () => {
    Deno.copyFileSync((await etcdRelease("3.6")).etcd, shared.file("etcd-3.6"));
    await Promise.all(servers.map((server) => server.run("quorate node restart --etcd /mnt/etcd-3.6")));
    const { nodes } = (await first.run("quorate node list --json")).json();
    assert.deepEqual(nodes.map(({ etcdVersion }) => etcdVersion.slice(0, 3)), ["3.6", "3.6", "3.6"]);
  });

  await t.step("has a node replaced from its printed settings, and passes a drill", async () => {
    await third.run("quorate node settings > /mnt/cp3.yaml");
    await third[Symbol.asyncDispose]();
    const fresh = await estate.site.boot(3);
    await fresh.run(
      "quorate node up --config /mnt/cp3.yaml --token-file /mnt/token; quorate node settings | cmp - /mnt/cp3.yaml",
    );
    await fresh.run("quorate wait; quorate kv get key | grep kept; quorate snapshot save");
    assert.equal((await fresh.run("quorate snapshot drill --json")).json().compared, true);
  });
});
