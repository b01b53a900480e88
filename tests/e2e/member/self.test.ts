// @plan etcd=3.7 seconds=14 cores=0.45
import assert from "node:assert/strict";
import { tool } from "../../../scripts/tools/tool.ts";
import { startCluster } from "../../rig/cluster.ts";
import { memberCommand, UNCHECKED } from "../../rig/member-command.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { mustRun } from "../../rig/process.ts";
import { startProxy } from "../../rig/proxy.ts";
import { quorate } from "../../rig/quorate.ts";

// --self passes over loopback addresses, so the namespace gets one from a range kept for documentation.
const NODE_ADDRESS = "198.51.100.77";

namespaceTest("a node removes its own member, and no other", async (t) => {
  await mustRun(await tool("ip"), ["address", "replace", `${NODE_ADDRESS}/32`, "dev", "lo"]);
  await using cluster = await startCluster({ size: 2, flags: UNCHECKED });
  const member = memberCommand(cluster);
  const names = async () => (await cluster.refresh(cluster.members[0])).map(({ name }) => name).sort().join();
  const joinOnThisNode = async (port: number) => {
    const own = await cluster.prepareMember();
    const url = `http://${NODE_ADDRESS}:${port}`;
    own.flags.push(`--listen-peer-urls=${url}`);
    await member(0, ["join", own.name, "--peer-urls", url, "--", ...own.startCommand()]);
    return own;
  };

  await t.step("member remove --self", async () => {
    await joinOnThisNode(2380);
    const [id, waited] = await Promise.all([
      member(0, ["id", "--self", "--json"]),
      quorate(["wait", "--self", "--json", ...cluster.quorateFlags]),
      member(5, ["remove", "--self"], /m3 .* is up/),
      member(0, ["remove", "--self", "--live", "--preset", "k3s", "--preset-dir", cluster.folder.path], /m3 .* stays/),
      member(
        0,
        ["remove", "m3", "--live", "--dry-run", "--preset", "rke2", "--preset-dir", cluster.folder.path],
        /first run: systemctl disable --now rke2-server; rke2-killall/,
      ),
      // On a rerun, --self would stand for the replacement.
      member(5, ["replace", "--self", "--force", "--name", "new", "--peer-urls", `http://${NODE_ADDRESS}:9`], /rerun/),
    ]);
    assert.deepEqual([id.json().name, waited.json().memberId], ["m3", id.json().id]);
    await member(0, ["remove", "--self", "--live"]);
    assert.equal((await member(0, ["remove", "--self", "--json"])).json().changed, false);
    assert.equal(await names(), "m1,m2");
  });

  await t.step("proxy --remove-self waits until the member has stopped, and serves meanwhile", async () => {
    const own = await joinOnThisNode(2381);
    await using proxy = await startProxy(cluster, ["--remove-self"]);
    await proxy.child.waitForLog(/will try again: m4 .* is up/);
    assert.equal(await names(), "m1,m2,m4");
    await own.stop();
    await proxy.child.waitForLog(/removed m4/);
    assert.equal(await names(), "m1,m2");
    await proxy.restart();
    await proxy.child.waitForLog(/no member on this node/);
    await cluster.etcdctl(["put", "key", "value"], { endpoints: [proxy.url] });
    assert.equal((await proxy.stop()).code, 0);
  });
});

// The namespace has no name server.
namespaceTest("--self does not guess while DNS is down", async () => {
  await using cluster = await startCluster({ size: 1, flags: UNCHECKED });
  await cluster.etcdctl(["member", "add", "named", "--learner", "--peer-urls=http://peer.test:2380"]);
  const result = await quorate(["member", "id", "--self", ...cluster.quorateFlags]);
  assert.equal(result.code, 4, result.stderr);
  assert.match(result.stderr, /DNS does not answer for peer.test/);
});
