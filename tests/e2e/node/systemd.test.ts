// @plan etcd=3.7 since=3.7 seconds=55 cores=0.55
// What a real systemd does to a node that dies, hangs or is stopped, and to its etcd.
import assert from "node:assert/strict";
import { namespaceTest } from "../../rig/namespace.ts";
import { onServers } from "../../rig/systemd.ts";
import { until } from "../../rig/wait.ts";

const MAIN_PID = "systemctl show --property MainPID --value quorate-node";
const output = async (server, script) => (await server.run(script)).stdout.trim();
const etcdOf = (server) => output(server, "pgrep -x etcd");
const succeeds = (server, what, script) =>
  until(what, async () => (await server.shell(script)).code === 0, { timeoutMs: 90_000, intervalMs: 300 });

async function assertReplaced(server, signal) {
  const [node, etcd] = [await output(server, MAIN_PID), await etcdOf(server)];
  await server.run(`kill -${signal} ${node}`);
  await succeeds(server, "another node", `[ "$(${MAIN_PID})" != ${node} ] && quorate node status`);
  assert.equal(await etcdOf(server), etcd);
}

/** The node is dead, and is not started again for an hour. */
const KILL_FOR_LONG = `
  printf '[Service]\\nRestartSec=1h\\n' > /etc/systemd/system/quorate-node.service.d/test.conf
  systemctl daemon-reload; kill -KILL $(${MAIN_PID})
  until systemctl show -p SubState quorate-node | grep -q auto-restart; do sleep 0.1; done; pgrep -x etcd`;

const CASES = {
  async "a node that is killed or frozen is replaced, and its etcd runs on"(server) {
    assert.ok((await server.run("quorate node up >&2; quorate node status --json")).json().disk.reserveBytes > 0);
    for (const signal of ["KILL", "STOP", "KILL"]) await assertReplaced(server, signal);
    const etcd = await etcdOf(server);
    await server.run("quorate node reload; quorate node up --snapshot-to /srv/backups");
    assert.equal(await etcdOf(server), etcd);

    await server.run(
      `bash -c 'echo knock > /dev/tcp/127.0.0.1/2379; echo knock > /dev/tcp/127.0.0.1/2379'; kill -KILL ${etcd}`,
    );
    const warnings = "journalctl -u quorate-node -p warning -o cat";
    await server.run(`mv /srv/backups /srv/gone; quorate node status || true`);
    await succeeds(server, "our own error", `${warnings} | grep -q '^[0-9TZ:.-]* \\(warn\\|error\\) '`);
    const lines = await output(server, warnings);
    assert.match(lines, /^\{"level":"warn"/m);
    assert.doesNotMatch(lines, /"level":"info"|Z info |^<\d>/m);
  },

  async "a stop and a shutdown leave no process, even when they meet a dead node"(server) {
    await server.run("quorate node up; systemctl stop quorate-node; ! pgrep -u quorate");
    await server.run(`quorate node up; ${KILL_FOR_LONG}; systemctl stop quorate-node`);
    await succeeds(server, "etcd to end", "! pgrep -u quorate");

    await server.run(`quorate node up; ${KILL_FOR_LONG}`);
    await server.run("systemctl start shutdown.target");
    await succeeds(server, "the shutdown to end etcd", "! pgrep -u quorate");
  },
};

namespaceTest("etcd outlives the node's process, and not its service", (t) => onServers(t, CASES));
