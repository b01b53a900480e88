// @plan etcd=3.7 since=3.7 seconds=60 cores=0.9
// A take-over that is killed, fails or is refused. Each server has a lone etcd of its own.
import assert from "node:assert/strict";
import { unitOfEtcd } from "../../rig/estates.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { onServers } from "../../rig/systemd.ts";
import { until } from "../../rig/wait.ts";

const PLAIN = "--preset none";
const startEtcd = (args = "", lines = "") => `
  systemd-sysusers --inline "u etcd -"; install -d -o etcd -m 700 /var/lib/etcd /srv/fast
  printf '[Service]\\nUser=etcd\\n${lines}\\nExecStart=/usr/local/bin/etcd --name m --data-dir /var/lib/etcd/default ${args}
[Install]\\nWantedBy=multi-user.target\\n' > /etc/systemd/system/etcd.service
  systemctl daemon-reload; systemctl enable etcd; systemctl restart etcd; quorate wait ${PLAIN}`;
const PUT = `echo kept | quorate kv put key ${PLAIN}`;
const SOUND = `test ! -e /etc/systemd/system/quorate-take-over.service; quorate kv get key ${PLAIN} | grep kept
  quorate maintenance list --json ${PLAIN} | grep '"reservations": *\\[\\]'`;
const awaitSound = (server) =>
  until("the guard to finish", async () => (await server.shell(SOUND)).code === 0, {
    timeoutMs: 90_000,
    intervalMs: 500,
  });
const killAt = (command, words) =>
  `quorate node ${command} 2> log > /dev/null & until grep -q '${words}' log; do kill -0 $!; sleep 0.01; done; kill -KILL $!`;
const refusal = async (server, script, code = 5) => (await server.run(script, code)).stderr;

const CASES = {
  async "a command that is killed at any step is finished or undone without the operator"(server) {
    await server.run(`${startEtcd()}; ${PUT}`);
    await server.run(killAt("take-over", "saved revision"));
    await awaitSound(server);
    await server.run("quorate node hand-back");
    for (
      const [taking, returning] of [["disabling", "stopping"], ["stopping etcd", "starting etcd"], [
        "starting quorate",
        "",
      ]]
    ) {
      await server.run(killAt("take-over", taking));
      await awaitSound(server);
      assert.equal(await unitOfEtcd(server), "quorate-node.service");
      if (!returning) break;
      await server.run(killAt("hand-back", returning));
      await awaitSound(server);
      assert.equal(await unitOfEtcd(server), "etcd.service");
    }
  },

  async "and so is one that a power cut ends, with a log on a disk of its own"(server) {
    await server.run(`${startEtcd("--wal-dir /srv/fast/log")}; ${PUT}`);
    await server.run(`${killAt("take-over", "stopping etcd")}; systemctl kill -s STOP quorate-take-over`);
    await server.reboot("power cut");
    await awaitSound(server);
    assert.equal(await unitOfEtcd(server), "quorate-node.service");
    await server.run("quorate node up --etcd-arg=--max-txn-ops=200");
    assert.match(await refusal(server, "quorate node hand-back"), /would lose .*max-txn-ops/);
    await server.run(`quorate node hand-back --force; ${SOUND}; ls /srv/fast/log/*.wal`);
  },

  async "a member that does not serve goes back, in either direction"(server) {
    await server.run(`${startEtcd()}; ${PUT}`);
    const broken = "quorate node take-over --etcd-arg=--heartbeat-interval=9000";
    assert.match(await refusal(server, broken, 1), /did not serve under the node.*etcd.service runs it again/);
    await server.run(
      `${SOUND}; systemctl is-enabled etcd; test ! -e /var/lib/quorate-node/etcd; quorate node take-over`,
    );
    assert.match(await refusal(server, "quorate node take-over --unit events"), /one node/);
    // The second slip founds an empty cluster, with the same IDs.
    for (const slip of ["s/--name/--nmae/", "s/--nmae/--name/; s/default/empty/"]) {
      await server.run(`sed -i '${slip}' /etc/systemd/system/etcd.service`);
      assert.match(await refusal(server, "quorate node hand-back"), /etcd.service" has changed/);
      const forced = await refusal(server, "quorate node hand-back --force --give-up-after 8s", 1);
      assert.match(forced, /(took more than|on other data).*the node runs it again/);
    }
    await server.run("rm /etc/systemd/system/etcd.service; systemctl daemon-reload");
    assert.match(await refusal(server, "quorate node hand-back --force"), /unit is gone/);
    await server.run(`${SOUND}; quorate node status; systemctl is-enabled quorate-node; quorate node leave --force`);
    assert.match(await refusal(server, "quorate node hand-back"), /has no data/);
  },

  async "what cannot be carried is refused beforehand, and node up founds nothing beside another etcd"(server) {
    assert.match(await refusal(server, "quorate node take-over", 6), /no etcd runs/);
    await server.run(
      `${startEtcd("--listen-peer-urls http://localhost:2380,http://localhost:2382")}; systemctl disable --now etcd`,
    );
    await server.run("quorate node up --dry-run; systemctl start etcd; quorate wait");
    assert.match(await refusal(server, "quorate node take-over"), /listens for peers at/);
    await server.run(startEtcd("", "ExecStartPre=/bin/true"));
    assert.match(await refusal(server, "quorate node take-over"), /does not get the ExecStartPre of etcd.*--force/);
    await server.run("quorate node take-over --force --dry-run");
    await server.run(`${startEtcd()}; ${PUT}`);
    await server.run(
      "cp -p /etc/systemd/system/etcd.service unit; touch -d '1 second' /etc/systemd/system/etcd.service",
    );
    assert.match(await refusal(server, "quorate node take-over"), /has changed since etcd started/);
    await server.run(`cp -p unit /etc/systemd/system/etcd.service; mkdir -p /var/lib/quorate
      echo '{"version":1,"clusterId":"1","members":[],"otherUrls":[],"revision":0}' > /var/lib/quorate/state.json
      systemd-run --unit quorate sleep 1h`);
    assert.match(await refusal(server, "quorate node take-over"), /quorate.service, which serves cluster 1;/);
    await server.run("systemctl stop quorate");
    assert.match(await refusal(server, "quorate node take-over --data-dir /srv/other"), /changes only who runs etcd/);
    await server.run(
      `printf '[Unit]\\nRequires=etcd.service\\n[Service]\\nExecStart=/bin/sleep 1h\\n' > /etc/systemd/system/app.service
      systemctl start app`,
    );
    assert.match(await refusal(server, "quorate node take-over"), /would stop app.service/);
    await server.run("test ! -e /var/lib/quorate-node; systemctl disable --now etcd");
    assert.match(await refusal(server, "quorate node up"), /"\/var\/lib\/etcd\/default" holds keys.*node take-over/);
    assert.match(
      await refusal(server, "quorate node up --force --data-dir /var/lib/etcd/default"),
      /another etcd's data/,
    );
    await server.run("quorate node up --force");
  },
};

namespaceTest("a take-over on a bad day", (t) => onServers(t, CASES));
