// @plan etcd=3.7 since=3.5 seconds=14 cores=0.45
import assert from "node:assert/strict";
import { parse } from "yaml";
import { tool } from "../../../scripts/tools/tool.ts";
import { assertWritesAndWatches, startApiserver } from "../../rig/apiserver.ts";
import { startCluster } from "../../rig/cluster.ts";
import { FENCED, manualPages } from "../../rig/manual.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { runOnNode, writeKubeadmConfig } from "../../rig/node-files.ts";
import { startProxy } from "../../rig/proxy.ts";
import { tempFolder } from "../../rig/temp.ts";

const SOCKET = "unix:///run/quorate/etcd.sock";

namespaceTest("the manual's kubeadm configuration puts kube-apiserver on the proxy's socket", async () => {
  const page = manualPages().get("docs/guides/kube-apiserver.md");
  const [, , , settings] = [...page.matchAll(FENCED)].find(([, , language]) => language === "yaml");
  using node = tempFolder();
  const config = writeKubeadmConfig(node, "cp1", settings);
  const phase = ["init", "phase", "control-plane", "apiserver", "--config", config];
  const made = await runOnNode(node, await tool("kubeadm"), phase);
  assert.equal(made.code, 0, made.stderr);
  const { spec } = parse(Deno.readTextFileSync(node.file("etc/kubernetes/manifests/kube-apiserver.yaml")));
  const [{ command, volumeMounts }] = spec.containers;
  const { name } = volumeMounts.find(({ mountPath }) => mountPath === "/run/quorate");
  assert.equal(spec.volumes.find((volume) => volume.name === name).hostPath.path, "/run/quorate");
  assert.deepEqual(command.filter((word) => word.startsWith("--etcd-servers")), [`--etcd-servers=${SOCKET}`]);

  await using cluster = await startCluster({ size: 1, tls: true });
  await using proxy = await startProxy(cluster, [], { plain: true });
  const flags = command.filter((word) => /^--etcd-(?!servers)/.test(word));
  await using api = await startApiserver({ etcdUrl: proxy.plainUrl, flags });
  await assertWritesAndWatches(api, 6, (index) => index === 3 && proxy.restart());
});
