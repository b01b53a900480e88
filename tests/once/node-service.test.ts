// How `node up` waits for a service that a real systemd starts late, or cannot start.
import assert from "node:assert/strict";
import { etcdRelease } from "../../scripts/tools/etcd.ts";
import { namespaceTest } from "../rig/namespace.ts";
import { startLan } from "../rig/nodes.ts";
import { quorateBinary } from "../rig/quorate.ts";
import { bootServer } from "../rig/systemd.ts";
import { tempFolder } from "../rig/temp.ts";
import { until } from "../rig/wait.ts";

const GATE = `/bin/sh -c "until rm /run/open 2> /dev/null; do sleep 0.2; done"`;
const dropIn = (lines) => `
  mkdir -p /etc/systemd/system/quorate-node.service.d
  printf '%s\\n' '${lines.join("' '")}' > /etc/systemd/system/quorate-node.service.d/test.conf`;

/** The service's start is held until the command has found it late. */
async function upThroughGate(server, flags) {
  await server.shell("rm -f log");
  const up = server.shell(`quorate node up --json ${flags} 2> log`);
  await until(
    "the command to notice the late start, or to give up",
    async () => (await server.shell("grep -q 'systemd has not finished starting\\|error' log")).code === 0,
    { timeoutMs: 120_000, intervalMs: 500 },
  );
  await server.shell("touch /run/open");
  const result = await up;
  assert.equal(result.code, 0, result.stdout + (await server.shell("cat log")).stdout);
  assert.equal(result.json().serving, true);
}

const CASES = {
  async "a slow start, and a slow restart on new settings"(server) {
    await server.shell(dropIn(["[Service]", `ExecStartPre=+${GATE}`]));
    await upThroughGate(server, "");
    await upThroughGate(server, "--snapshot-keep 7 --allow-outage");
  },

  async "a start that waits for another unit"(server) {
    const unit = `[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=${GATE}`;
    await server.shell(`echo '${unit}' > /etc/systemd/system/late.service`);
    await server.shell(dropIn(["[Unit]", "Wants=late.service", "After=late.service"]));
    await upThroughGate(server, "");
  },

  async "a start that keeps failing"(server) {
    await server.shell(dropIn(["[Service]", "ExecStartPre=/bin/false"]));
    const { code, stderr } = await server.shell("quorate node up");
    assert.match(stderr, /the node is not running; see "journalctl/);
    assert.equal(code, 4);
  },
};

namespaceTest("node up waits while systemd starts the service, and no longer", async (t) => {
  using shared = tempFolder();
  Deno.chmodSync(shared.path, 0o755);
  Deno.copyFileSync(quorateBinary(), shared.file("quorate"));
  Deno.copyFileSync((await etcdRelease("3.7")).etcd, shared.file("etcd"));
  await using _lan = await startLan();
  // Each case spends most of its time waiting, so they run side by side.
  const runs = Object.values(CASES).map(async (check, index) => {
    await using server = await bootServer(index + 1, shared.path);
    await server.shell("ln -s /mnt/quorate /mnt/etcd /usr/local/bin");
    await check(server);
  });
  await Promise.allSettled(runs);
  for (const [index, name] of Object.keys(CASES).entries()) await t.step(name, () => runs[index]);
});
