import assert from "node:assert/strict";
import { readDocument } from "../../../lib/discovery/document.ts";
import { kubeadmLayout } from "../../../lib/discovery/presets/kubeadm.ts";
import { parseEncryptionConfig } from "../../../lib/kv/encryption/config.ts";
import { tempFolder } from "../../rig/temp.ts";

Deno.test("YAML that would cost far more than its size is refused", async () => {
  using folder = tempFolder();
  const cases = [
    ["[".repeat(990_000), /64 levels of nesting/],
    ["- ".repeat(400_000), /64 levels of nesting/],
    [Array.from({ length: 28_000 }, (_, n) => `k${n}: &k${n} 1\nj${n}: *k${n}\n`).join(""), /1000 anchors and aliases/],
    ["a: 1\n".repeat(190_000), /100000 words/],
  ];
  for (const [text, message] of cases) {
    await assert.rejects(readDocument(folder.write("file", text), "it"), { kind: "usage", message });
    assert.throws(() => parseEncryptionConfig(text, "it"), { kind: "usage", message });
  }
});

Deno.test("kubeadm's manifests are read as kubelet and the programs read them", async () => {
  const layoutOf = async (name, container, volumes = []) => {
    using node = tempFolder();
    node.write("pki/etcd/healthcheck-client.crt", "");
    node.write(`manifests/${name}.yaml`, JSON.stringify({ spec: { containers: [{ name, ...container }], volumes } }));
    const { endpoints, tls } = await kubeadmLayout(node.path);
    const words = [...new Set(endpoints.map(({ url }) => url)), tls.cacert, tls.cert];
    return words.join(" ").replaceAll(node.path, "").trim();
  };
  const ours = "/pki/etcd/healthcheck-client.crt";
  const cases = [
    [
      ["etcd", {
        command: ["etcd", "-advertise-client-urls", "https://a:1", "--trusted-ca-file=/etc/kubernetes/b/ca"],
      }],
      `https://a:1 /b/ca ${ours}`,
    ],
    [
      ["etcd", { env: [{ name: "ETCD_ADVERTISE_CLIENT_URLS", value: "https://a:1" }] }],
      `https://a:1 /pki/etcd/ca.crt ${ours}`,
    ],
    [
      ["kube-apiserver", {
        env: [{ name: "B", value: "b" }],
        args: ["--etcd-servers=http://a:1", "--etcd_servers=http://$(B):1"],
      }],
      "http://a:1 http://b:1",
    ],
    [["kube-apiserver", { args: ["--etcd-servers=a:1", "--etcd-cafile=/ca", "--etcd-cafile="] }], "http://a:1"],
    [
      [
        "kube-apiserver",
        { args: ["--etcd-servers=a:1", "--etcd-cafile=/certs/ca"], volumeMounts: [{ name: "v", mountPath: "/certs" }] },
        [{ name: "v", hostPath: { path: "/srv/etcd/" } }],
      ],
      "https://a:1 /srv/etcd/ca",
    ],
  ];
  for (const [manifest, expected] of cases) assert.equal(await layoutOf(...manifest), expected);
});
