// @plan etcd=3.7 since=3.7 seconds=300 cores=0.65
// The guides for managed nodes, as written, on machines that a real systemd runs.
import assert from "node:assert/strict";
import { basename } from "node:path";
import { etcdRelease } from "../../../scripts/tools/etcd.ts";
import { createCompany } from "../../rig/company.ts";
import { blocksFor, ON_SERVERS } from "../../rig/manual.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { setAddress, startLan } from "../../rig/nodes.ts";
import { quorateBinary } from "../../rig/quorate.ts";
import { bootServer, runOn as on } from "../../rig/systemd.ts";
import { tempFolder } from "../../rig/temp.ts";

const INSTALL = `
  for name in quorate etcd etcdutl; do ln -s /mnt/$name /usr/local/bin; done
  mkdir -p /opt/etcd-3.7; ln -s /mnt/etcd-3.7 /opt/etcd-3.7/etcd
  id postgres || useradd --system postgres`;
const MAIN_PID = "systemctl show --property MainPID --value quorate-node";
const DESTROY = "systemctl stop quorate-node; rm -r /var/lib/quorate-node";

namespaceTest("the guides for managed nodes run as written, under systemd", async (t) => {
  using shared = tempFolder();
  Deno.chmodSync(shared.path, 0o755);
  const [old, newer] = [await etcdRelease("3.6"), await etcdRelease("3.7")];
  const programs = { quorate: quorateBinary(), etcd: old.etcd, "etcd-3.7": newer.etcd, etcdutl: newer.etcdutl };
  for (const [name, path] of Object.entries(programs)) Deno.copyFileSync(path, shared.file(name));
  await using _lan = await startLan();
  await using booted = new AsyncDisposableStack();
  const servers = [];
  for (const number of [1, 2, 3, 4]) servers.push(booted.use(await bootServer(number, shared.path)));
  const [a, b, c, d] = servers;

  const unused = new Set(Object.keys(ON_SERVERS));
  const block = (name) => (unused.delete(name), blocksFor(ON_SERVERS[name])[0].script);
  const onAll = (some, script) => Promise.all(some.map((server) => on(server, script)));
  const assertVoters = async (names) => {
    const { members } = (await on(a, "quorate wait && quorate member list --json --timeout 1m")).json();
    assert.equal(members.filter(({ learner }) => !learner).map(({ name }) => name).sort().join(" "), names);
    assert.equal((await on(a, "quorate kv get key")).stdout, "value\n");
  };
  await onAll(servers, INSTALL);

  await t.step("a cluster is made", async () => {
    await on(a, `${block("token")}cp token /mnt`);
    await onAll([b, c, d], "cp /mnt/token .");
    // The README's block is the same but for the token, which is made only once, and etcd, which is there.
    await Promise.all([
      onAll([a, b], block("up")),
      on(c, block("readme").replace(/^.*(token new|etcd install).*$/gm, "")),
    ]);
    await on(a, `${block("health")}echo value | quorate kv put key`);
    await on(a, `${block("issue")}runuser -u postgres -- cat /etc/patroni/etcd/client.key > /dev/null`);
    await assertVoters("cp1 cp2 cp3");
  });

  await t.step("etcd is not root's, a rerun changes nothing, and a stop is gentle", async () => {
    assert.equal((await on(a, "ps -C etcd -o user=")).stdout.trim(), "quorate");
    const before = (await on(a, MAIN_PID)).stdout;
    assert.equal((await on(a, `${block("up").trim()} --json`)).json().changed, false);
    assert.equal((await on(a, MAIN_PID)).stdout, before);
    await on(a, "quorate leader --move-to cp1; systemctl restart quorate-node");
    await on(a, "journalctl --sync; journalctl -u quorate-node | grep -q 'moved leadership from cp1'");
    await assertVoters("cp1 cp2 cp3");
    await on(a, `! journalctl | grep -qF "$(cat token)"`);
  });

  await t.step("a setting is changed on all nodes at once", async () => {
    await onAll([a, b, c], `${block("setting")}ps -C etcd -o args= | grep -q quota-backend-bytes=8589934592`);
    await assertVoters("cp1 cp2 cp3");
  });

  await t.step("a node joins, leaves, and stays as a proxy", async () => {
    await on(d, block("grow"));
    await assertVoters("cp1 cp2 cp3 cp4");
    await on(d, `${block("leave")}! systemctl cat quorate-node`);
    await on(d, `${block("proxy")}quorate health; ! ps -C etcd`);
    await assertVoters("cp1 cp2 cp3");
  });

  await t.step("etcd is upgraded", async () => {
    await on(a, block("check"));
    await onAll(
      [a, b, c],
      `${block("upgrade").replace(/"\$\(.*\)"/, "/opt/etcd-3.7/etcd")}ln -sf /opt/etcd-3.7/etcd /usr/local/bin`,
    );
    await on(a, "quorate status");
    const { members } = (await on(a, "quorate status --json")).json();
    assert.deepEqual(members.map(({ version }) => version), Array(3).fill(newer.version));
  });

  await t.step("the CA is changed", async () => {
    await on(a, `${block("list")}cp /etc/patroni/etcd/ca.crt old.crt`);
    assert.match((await on(a, block("rotate"), 5)).stderr, /on cp1: quorate cert issue patroni/);
    await on(a, block("reissue"));
    await on(a, block("rotate"));
    const patroni = "--cert /etc/patroni/etcd/client.crt --key /etc/patroni/etcd/client.key";
    await on(a, `quorate health --cacert /etc/patroni/etcd/ca.crt ${patroni}`);
    await on(a, `quorate health --cacert old.crt ${patroni}`, 7);
    await on(d, "quorate health");
  });

  await t.step(
    "the cluster is shared, and gets a company's CA and a new token; all that follows has authentication on",
    async () => {
      const { cert, key } = await (await createCompany(shared.file("company"))).intermediate("etcd-ca");
      const hook = "printf '[Service]\\nExecStart=/bin/true\\n' > /etc/systemd/system/kube-apiserver.service";
      // A short certificate makes the timer run often, which the changes of the CA wait for.
      await on(
        a,
        `${hook}; ${block("tenants")}quorate client add patroni --for patroni --out /etc/patroni/etcd --lifetime 30s`,
      );
      await on(a, block("enforce") + block("clients") + block("cutOff"));
      await on(
        a,
        `cp /mnt/company/${basename(cert)} /mnt/company/${basename(key)} .; ${
          block("ownCa")
        }quorate token new > /mnt/new-token`,
      );
      await onAll(servers, `cp /mnt/new-token .; ${block("newToken").trimEnd()} --self-signed; cp new-token token`);
      await assertVoters("cp1 cp2 cp3");
    },
  );

  await t.step("a node moves to another address", async () => {
    await setAddress(c.pid, 33);
    await on(c, block("move"));
    await onAll([a, b], block("move"));
    await on(a, "quorate member list | grep -q 10.0.0.33:2380");
    await assertVoters("cp1 cp2 cp3");
  });

  await t.step("two nodes are lost", async () => {
    await on(a, "quorate snapshot save --output /mnt/etcd.db");
    await on(b, DESTROY);
    await on(c, "systemctl stop quorate-node");
    await on(a, block("reset"));
    await setAddress(c.pid, 3);
    await onAll([a, b], block("refill"));
    assert.match((await on(c, block("refill"), 5)).stderr, /was reset into another/);
    await on(c, block("rejoin"));
    await assertVoters("cp1 cp2 cp3");
  });

  await t.step("all are lost", async () => {
    await onAll([a, b, c], DESTROY);
    await on(a, `cp /mnt/etcd.db .; ${block("rebuild")}`);
    await assertVoters("cp1");
  });

  assert.deepEqual([...unused], []);
});
