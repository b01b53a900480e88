// @plan etcd=3.7 since=3.7 seconds=80 cores=0.8
import assert from "node:assert/strict";
import { etcdRelease } from "../../../scripts/tools/etcd.ts";
import { LAYOUTS, startEstate, startTenants, takeOverTwice, unitOfEtcd } from "../../rig/estates.ts";
import { namespaceTest } from "../../rig/namespace.ts";

namespaceTest("a cluster as Debian's package lays it out, with plain HTTP", async (t) => {
  await using estate = await startEstate(LAYOUTS.debian, (await etcdRelease("3.4")).etcd);
  await using tenants = await startTenants(estate, LAYOUTS.debian);
  const [first, second] = estate.servers;
  await t.step("is taken over, handed back and taken over again", () => takeOverTwice(estate, tenants));

  await t.step("a member with a damaged log heals, and can still be handed back", async () => {
    await second.run(`systemctl stop quorate-node
      for file in /var/lib/etcd/default/member/wal/*.wal; do : > $file; done
      quorate node up || until quorate node status; do sleep 0.5; done; ls /var/lib/etcd/default/aside/*/member
      quorate node hand-back`);
    assert.equal(await unitOfEtcd(second), "etcd.service");
    await tenants.assertUndisturbed();
  });

  await t.step("it takes no second token, and cannot move to the nodes' own CA", async () => {
    const other = await second.run("quorate token new > other; quorate node take-over --token-file other", 5);
    assert.match(other.stderr, /taken over with another token/);
    assert.match((await first.run("quorate cert rotate-ca", 5)).stderr, /no node runs etcd2/);
    await second.run("quorate node take-over --token-file token");
    assert.match((await first.run("quorate cert rotate-ca", 5)).stderr, /has no certificates/);
  });
});
