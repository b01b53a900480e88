// @plan etcd=3.7 since=3.7 seconds=40 cores=0.6
// How `node up` waits for a service that a real systemd starts late, or cannot start.
import assert from "node:assert/strict";
import { namespaceTest } from "../../rig/namespace.ts";
import { onServers } from "../../rig/systemd.ts";
import { until } from "../../rig/wait.ts";

const GATE = `/bin/sh -c "until rm /run/open 2> /dev/null; do sleep 0.2; done"`;
const dropIn = (lines) => `
  mkdir -p /etc/systemd/system/quorate-node.service.d
  printf '%s\\n' '${lines.join("' '")}' > /etc/systemd/system/quorate-node.service.d/test.conf`;
const openGate = (server) => server.shell("touch /run/open");

/** Returns once the command has found the start late. `ended` has its result. */
async function upUntilLate(server, flags = "") {
  const log = crypto.randomUUID();
  const ended = server.shell(`quorate node up --json ${flags} 2> ${log}`);
  await until(
    "the command to notice the late start, or to give up",
    async () => (await server.shell(`grep -q 'for systemd to start it\\|^error' ${log}`)).code === 0,
    { timeoutMs: 120_000, intervalMs: 500 },
  );
  return { ended };
}

async function assertServes({ ended }, changed = true) {
  const result = await ended;
  assert.equal(result.code, 0, result.stdout);
  assert.deepEqual([result.json().serving, result.json().changed], [true, changed]);
}

async function assertNotRunning({ ended }) {
  const result = await ended;
  assert.match(result.json().error.message, /^the node is not running; see "journalctl/);
  assert.equal(result.code, 4);
}

const CASES = {
  async "a slow start, and a slow restart under a new unit"(server) {
    await server.shell(dropIn(["[Service]", `ExecStartPre=+${GATE}`]));
    for (const flags of ["", "--snapshot-to /srv/backups"]) {
      const up = await upUntilLate(server, flags);
      await openGate(server);
      await assertServes(up);
    }
  },

  async "a start that waits for another unit, and a rerun meanwhile"(server) {
    const unit = `[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=${GATE}`;
    await server.shell(`echo '${unit}' > /etc/systemd/system/late.service`);
    await server.shell(dropIn(["[Unit]", "Wants=late.service", "After=late.service"]));
    const [first, rerun] = [await upUntilLate(server), await upUntilLate(server)];
    await openGate(server);
    await assertServes(first);
    await assertServes(rerun, false);
  },

  async "a slow start that fails and is tried again at once, and one that is stopped slowly"(server) {
    await server.shell(dropIn(["[Service]", `ExecStartPre=+${GATE}`, "ExecStartPre=/bin/false", "RestartSec=0"]));
    const failing = await upUntilLate(server);
    await openGate(server);
    await assertNotRunning(failing);

    await server.shell(dropIn(["[Service]", `ExecStartPre=+${GATE}`, `ExecStopPost=+${GATE}`]));
    const stopped = await upUntilLate(server);
    await server.shell("systemctl stop --no-block quorate-node");
    await assertNotRunning(stopped);
    assert.match((await server.shell("systemctl list-jobs")).stdout, /quorate-node.service +stop/);
  },

  async "a start that keeps failing"(server) {
    await server.shell(dropIn(["[Service]", "ExecStartPre=/bin/false"]));
    await assertNotRunning({ ended: server.shell("quorate node up --json") });
  },
};

namespaceTest("node up waits while systemd starts the service, and no longer", (t) => onServers(t, CASES));
