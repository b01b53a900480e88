// @plan etcd=3.7 seconds=20 cores=0.35
// The printed steps are pasted into a shell. The kubelet, systemd and k3s cannot be had, so small stand-ins play them.
import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname } from "node:path";
import { parse } from "yaml";
import { walFiles } from "../../../lib/etcd/wal.ts";
import { tool } from "../../../scripts/tools/tool.ts";
import { base64 } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { gateway } from "../../rig/journal.ts";
import { UNCHECKED } from "../../rig/member-command.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { quorateOnNode, runOnNode, writeKubeadmConfig } from "../../rig/node-files.ts";
import { quorateBinary } from "../../rig/quorate.ts";
import { snapshot } from "../../rig/snapshots.ts";
import { tempFolder } from "../../rig/temp.ts";
import { until } from "../../rig/wait.ts";

function paste(node, commands) {
  const PATH = `${node.file("bin")}:${dirname(quorateBinary())}:/usr/bin:/bin`;
  return runOnNode(node, "sh", ["-ec", commands.join("\n")], { env: { PATH } });
}

namespaceTest("the steps for kubeadm rebuild a cluster, from kubeadm's own manifests", async () => {
  await using cluster = await startCluster({ flags: [...UNCHECKED, "--election-timeout=4000"] });
  using folders = new DisposableStack();
  const nodes = new Map(cluster.members.map((member) => [member, folders.use(tempFolder())]));
  const manifest = (member) => nodes.get(member).file("etc/kubernetes/manifests/etcd.yaml");
  for (const [member, node] of nodes) {
    // kubeadm refuses a loopback address, so the members' real ones are put in afterwards.
    const config = writeKubeadmConfig(node, member.name, `etcd: { local: { dataDir: ${member.dataDir} } }`);
    const made = await runOnNode(node, await tool("kubeadm"), ["init", "phase", "etcd", "local", "--config", config]);
    assert.equal(made.code, 0, made.stderr);
    Deno.writeTextFileSync(
      manifest(member),
      Deno.readTextFileSync(manifest(member)).replaceAll("https://192.0.2.1", `http://${member.host}`),
    );
    node.write("etc/kubernetes/manifests/kube-apiserver.yaml", "");
    // Other tests' members run on this machine too.
    node.write("bin/pidof", "#!/bin/sh\nexit 1\n", 0o755);
  }
  const read = (member) => existsSync(manifest(member)) ? Deno.readTextFileSync(manifest(member)) : undefined;
  const running = new Map(cluster.members.map((member) => [member, read(member)]));
  const kubelet = async () => {
    for (const member of nodes.keys()) {
      const wanted = read(member);
      if (wanted === running.get(member)) continue;
      running.set(member, wanted);
      await member.kill();
      if (!wanted) continue;
      const flags = parse(wanted).spec.containers[0].command.filter((word) =>
        /^--(initial-cluster|force-new)/.test(word)
      );
      await member.start({ flags, wait: false });
    }
  };

  const [seed, others] = [await cluster.leader(), await cluster.followers()];
  await cluster.etcdctl(["put", "key", "value"], { member: seed });
  for (const member of others) await member.kill();
  // It takes writes into its log until it misses them. On disk, that is just like one that was acknowledged at the last.
  gateway(seed.clientUrl, "kv/put", { key: base64("last"), value: base64("only in the log") }).catch(() => {});
  const [log] = await walFiles(`${seed.dataDir}/member/wal`);
  await until("the last write in the log", () => readFileSync(log).subarray(0, 1e6).includes("only in the log"));
  const plan = await quorateOnNode(nodes.get(seed), ["recover", "plan", "--json", "--endpoints", seed.clientUrl]);
  for (const { text, commands } of plan.json().steps.slice(1)) {
    const named = cluster.members.filter(({ name }) => text.startsWith(`On ${name} `));
    for (const member of text.startsWith("On every member") ? cluster.members : [named[0] ?? seed]) {
      const here = commands.map((line) => line.replaceAll(seed.dataDir, member.dataDir));
      let result;
      paste(nodes.get(member), here).then((ended) => result = ended);
      await until(text, async () => (await kubelet(), result), { timeoutMs: 120_000 });
      await kubelet();
      assert.equal(result.code, 0, `${here.join("\n")}\n${result.stdout}${result.stderr}`);
    }
  }
  assert.deepEqual((await cluster.refresh()).map(({ name, isLearner }) => isLearner || name).sort(), [
    "m1",
    "m2",
    "m3",
  ]);
  for (const [member, node] of nodes) {
    assert.equal((await cluster.etcdctl(["get", "key"], { member })).stdout, "key\nvalue\n");
    assert.equal((await cluster.etcdctl(["get", "last"], { member })).stdout, "last\nonly in the log\n");
    assert.doesNotMatch(read(member), /force-new-cluster/);
    assert.deepEqual(readdirSync(node.file("etc/kubernetes/manifests")).sort(), ["etcd.yaml", "kube-apiserver.yaml"]);
  }
});

namespaceTest("the steps for k3s and RKE2 never start a server that could found a cluster", async (t) => {
  await using cluster = await startCluster({ size: 1 });
  const save = ["save", cluster.folder.file("backups"), "--compress", ...cluster.quorateFlags];
  const { place, sha256 } = (await snapshot(save)).json();
  for (const [program, unit, port] of [["k3s", "k3s", 6443], ["rke2", "rke2-server", 9345]]) {
    await t.step(program, async () => {
      using node = tempFolder();
      const dir = "/var/lib/other place";
      const record = `echo "$(basename "$0") $*" >> ${node.file("calls")}`;
      for (const name of [program, "rke2-killall.sh"]) node.write(`bin/${name}`, `#!/bin/sh\n${record}\n`, 0o755);
      node.write("bin/systemctl", `#!/bin/sh\n[ "$1" = cat ] && exec cat ${node.file("unit")}\n${record}\n`, 0o755);
      Deno.symlinkSync(await tool("unzip"), node.file("bin/unzip"));
      node.write(`${dir}/server/db/etcd/config`, "initial-advertise-peer-urls: https://[fd00::1]:2380\n");
      node.write("unit", `ExecStart=/usr/local/bin/${program} \\\n server \\\n '--cluster-init' \\\n`);
      const preset = ["--preset", program, "--preset-dir", dir];
      const { steps } = (await quorateOnNode(node, ["snapshot", "restore", place, "--json", ...preset])).json();
      const commands = (start) => steps.filter(({ what }) => what.startsWith(start)).flatMap((step) => step.commands);
      const calls = () => Deno.readTextFileSync(node.file("calls")).trim().split("\n");

      assert.equal((await paste(node, commands("On this server"))).code, 0);
      const unpacked = `${dir}/server/db/to-restore.db`;
      assert.deepEqual(calls(), [
        `${program} server --cluster-reset --cluster-reset-restore-path=${unpacked} --etcd-s3=false --data-dir=${dir} --server=`,
        `systemctl start ${unit}`,
      ]);
      assert.equal((await snapshot(["verify", node.file(unpacked)])).json().sha256, sha256);
      assert.equal(Deno.statSync(node.file(unpacked)).mode & 0o777, 0o600);

      const rejoin = commands("On each other server");
      assert.notEqual((await paste(node, rejoin.slice(-1))).code, 0, "the step that names the server was left out");
      assert.equal((await paste(node, rejoin)).stdout, "--cluster-init\n");
      assert.deepEqual([calls().length, existsSync(node.file(dir, "server/db"))], [2, true]);
      node.write("unit", `ExecStart=/usr/local/bin/${program} server --service-cidr=10.43.0.0/16\n`);
      assert.equal((await paste(node, rejoin)).code, 0);
      assert.deepEqual([calls().length, existsSync(node.file(dir, "server/db"))], [3, false]);
      assert.deepEqual(parse(Deno.readTextFileSync(node.file(`etc/rancher/${program}/config.yaml.d/zz-rejoin.yaml`))), {
        server: `https://[fd00::1]:${port}`,
        "token-file": `${dir}/server/token`,
        ...program === "k3s" && { "cluster-init": false },
      });
    });
  }
});
