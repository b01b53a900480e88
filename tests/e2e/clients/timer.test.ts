// @plan etcd=3.7 since=3.7 seconds=110 cores=0.5
// The renewal of clients under a real systemd, where root runs it and the service's user must not steer it.
import assert from "node:assert/strict";
import { namespaceTest } from "../../rig/namespace.ts";
import { startSite } from "../../rig/systemd.ts";
import { until } from "../../rig/wait.ts";

const LIST = "/var/lib/quorate-node.clients";

namespaceTest("root's timer renews what the machine has issued", async (t) => {
  await using site = await startSite();
  const server = await site.boot(1);
  const { run } = server;
  const text = async (script) => (await run(script)).stdout.trim();
  const hookRuns = async () => Number(await text("cat /root/hook.log 2> /dev/null | wc -l"));
  const moreRenewals = async (count) => {
    const wanted = await hookRuns() + count;
    await until(`${count} renewals`, async () => await hookRuns() >= wanted, { timeoutMs: 90_000, intervalMs: 500 });
  };
  const clientFindings = async () =>
    (await server.shell("quorate doctor --json --skip disk,network,leader,data")).json().findings.filter(({ check }) =>
      check === "clients"
    );
  const hook = "test ! -e /root/broken && id -un >> /root/hook.log";
  await run(`useradd --system app; quorate node up; mkdir /srv/app; chown app /srv/app
    quorate client add app --out /srv/app/etcd --owner app --lifetime 30s --on-renew '${hook}'
    cp /mnt/quorate /tmp/copy; /tmp/copy cert issue other --out /srv/other --on-renew true; chown app /srv/app/etcd; rm /tmp/copy`);

  await t.step("it runs the hook as root, keeps the key and the owner, and goes on after a reboot", async () => {
    const key = await text("cat /srv/app/etcd/client.key");
    await moreRenewals(1);
    await server.reboot("power cut");
    await moreRenewals(1);
    assert.equal(await text("cat /srv/app/etcd/client.key"), key);
    assert.equal(
      await text("stat -c '%U %a' /srv/app/etcd/client.key /srv/app/etcd/client.crt; sort -u hook.log"),
      "app 600\napp 644\nroot",
    );
    await run(`runuser -u quorate -- ls ${LIST}`, 2);
    const { stderr } = await run("cd /; runuser -u quorate -- quorate cert issue own --out /var/lib/quorate-node/own");
    assert.match(stderr, /nothing will renew this certificate/);
    await run(
      (await run("quorate kv list /quorate/v1/clients/ | grep '\"own\"' | cut -f1")).stdout.replace(
        /^/,
        "quorate kv delete ",
      ),
    );
    assert.match(
      await text("quorate metrics"),
      /^quorate_client_expiry_timestamp_seconds\{client="app",node="cp1",folder="\/srv\/app\/etcd"\} \d+$/m,
    );
  });

  await t.step("a hook that fails is shown, and holds a change of the CA up", async () => {
    await run("touch broken");
    await until(
      "a finding",
      async () => /the hook of app exited with code 1/.test((await clientFindings())[0]?.message),
      { timeoutMs: 60_000 },
    );
    assert.match(await text("quorate metrics"), /^quorate_client_renewal_failing\{client="app".* 1$/m);
    await run("quorate cert renew", 10);
    assert.match((await run("quorate cert rotate-ca", 5)).stderr, /where the hook of app exited/);
    assert.match(
      (await run("quorate doctor --skip disk,network,leader", 3)).stdout,
      /change of the CA is not finished/,
    );
    // Nothing is renewed while the lone member restarts, which may outlast so short a life.
    await run("rm broken; quorate cert renew; quorate cert rotate-ca; quorate cert renew");
    assert.deepEqual(await clientFindings(), []);
    await run("cd /srv/app/etcd; quorate health --cacert ca.crt --cert client.crt --key client.key");
  });

  await t.step("a link of the client's own user gets it no other client's key", async () => {
    const theirs = await text("cat /srv/other/client.key");
    await run("runuser -u app -- ln -sf /srv/other/client.key /srv/other/client.crt /srv/app/etcd; quorate cert renew");
    assert.notEqual(await text("cat /srv/app/etcd/client.key"), theirs);
    await run("cd /srv/app; runuser -u app -- sh -c 'mv etcd old; ln -s /srv/other etcd'");
    assert.match((await run("quorate cert renew", 5)).stderr, /leads to "\/srv\/other" now/);
    await run("quorate cert issue app --out /srv/app/etcd --owner app", 5);
    assert.equal(await text("stat -c %U /srv/other/client.key; cat /srv/other/client.key"), `root\n${theirs}`);
    await run("cd /srv/app; rm etcd; mv old etcd");
  });

  await t.step("a list that another user can write is not used, and doctor says how to make it again", async () => {
    // The last renewal finds no folder, which must not decide the remedy once the folder is back.
    await run("mv /srv/app/etcd /srv/app/away");
    await server.shell("quorate cert renew");
    assert.match((await clientFindings())[0].message, /that folder is gone/);
    await run(`chown quorate ${LIST}; mv /srv/app/away /srv/app/etcd`);
    assert.match((await run("quorate cert renew", 5)).stderr, /another user can write/);
    await run(`rm -r ${LIST}`);
    const remedies = (await clientFindings()).map(({ remedy }) => remedy.replace("on cp1, run: ", "")).sort();
    assert.deepEqual(remedies, [
      "quorate cert issue app --out /srv/app/etcd --lifetime 30s",
      "quorate cert issue other --out /srv/other --lifetime 365d",
    ]);
    await run(remedies.join("\n"));
    assert.deepEqual(await clientFindings(), []);
  });

  await t.step("the timer goes with the node", async () => {
    await run("quorate node leave --force; ! systemctl cat quorate-renew.timer");
  });
});
