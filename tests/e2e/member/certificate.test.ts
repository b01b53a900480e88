// @plan etcd=3.7 seconds=6 cores=0.55
import assert from "node:assert/strict";
import { startCluster } from "../../rig/cluster.ts";
import { memberCommand, UNCHECKED } from "../../rig/member-command.ts";

Deno.test("a member with the wrong certificate is not waited for, and not taken for dead", async () => {
  await using cluster = await startCluster({ size: 1, tls: true, flags: UNCHECKED });
  const member = memberCommand(cluster);
  const m2 = await cluster.prepareMember();
  const { cert, key } = await cluster.authority!.issue("elsewhere", { hosts: ["elsewhere.example"] });
  m2.flags.push(`--cert-file=${cert}`, `--key-file=${key}`);

  await member(7, ["join", "m2", "--peer-urls", m2.peerUrl, "--", ...m2.startCommand()], /left as a learner/);
  await member(0, ["promote", "m2", "--force"]);
  await member(5, ["remove", "m2"], /may be up.*--live/);
  await member(0, ["remove", "m2", "--live"]);
  assert.equal((await cluster.refresh()).length, 1);
});
