// @plan etcd=3.7 seconds=32 cores=0.35
import assert from "node:assert/strict";
import { startApiserver } from "../../rig/apiserver.ts";
import { startCluster } from "../../rig/cluster.ts";
import { quorate, spawnQuorate } from "../../rig/quorate.ts";
import { tempFolder } from "../../rig/temp.ts";

Deno.test("first endpoints from the etcd pods of a real API server", async (t) => {
  await using cluster = await startCluster({ size: 1, tls: true });
  const [member] = cluster.members;
  await using api = await startApiserver({ etcdUrl: member.clientUrl, tls: cluster.tls });
  using folder = tempFolder();
  const args = (kubeconfig: string) => ["member", "list", "--json", "--timeout", "1m", "--kubeconfig", kubeconfig];
  const list = (kubeconfig: string) => quorate([...args(kubeconfig), ...cluster.tlsFlags]);
  const addPod = async (name: string, url?: string) => {
    const annotations = url && { "kubeadm.kubernetes.io/etcd.advertise-client-urls": url };
    const reply = await api.request("POST", "/api/v1/namespaces/kube-system/pods", {
      metadata: { name, labels: { component: "etcd", tier: "control-plane" }, annotations },
      spec: { containers: [{ name: "etcd", image: "etcd" }] },
    });
    assert.equal(reply.status, 201);
  };
  for (const [name, path] of Object.entries(api.client)) Deno.copyFileSync(path, folder.file(name));
  folder.write("token", `${api.token}\n`);
  const kubeconfig = (user: object, server: object = { "certificate-authority": "ca" }) =>
    folder.write(
      "config",
      JSON.stringify({
        "current-context": "b",
        contexts: [{ name: "a", context: { cluster: "none" } }, { name: "b", context: { cluster: "c", user: "u" } }],
        clusters: [{ name: "c", cluster: { server: api.url, ...server } }],
        users: [{ name: "u", user }],
      }),
    );

  await t.step("it waits for the pods, and warns of one without the annotation", async () => {
    await using waiting = spawnQuorate([...args(api.writeKubeconfig("certificate")), ...cluster.tlsFlags]);
    await waiting.waitForLog("has no pod");
    await addPod("etcd-bare");
    await waiting.waitForLog(/"etcd-bare" has no URL.*trying again/);
    await addPod("etcd-m1", member.clientUrl);
    const result = await waiting.exit;
    assert.equal(result.json().clusterId, cluster.id, result.stderr);
    assert.match(result.stderr, /warning: the pod "etcd-bare"/);
  });

  const working: [string, () => string][] = [
    ["an inline token", () => api.writeKubeconfig("token")],
    ["certificate files beside it", () => kubeconfig({ "client-certificate": "cert", "client-key": "key" })],
    ["a token file", () => kubeconfig({ tokenFile: "token" })],
    [
      "tls-server-name",
      () => kubeconfig({ token: api.token }, { "certificate-authority": "ca", "tls-server-name": "localhost" }),
    ],
  ];
  for (const [name, write] of working) {
    await t.step(name, async () => {
      const result = await list(write());
      assert.equal(result.json().clusterId, cluster.id, result.stderr);
    });
  }

  const failing: [string, () => string, number, RegExp][] = [
    ["an exec plug-in", () => kubeconfig({ exec: { command: "true" } }), 2, /exec plug-in, which quorate does not run/],
    ["a wrong token", () => kubeconfig({ token: "sesame" }), 7, /HTTP 401/],
    ["no right to list pods", () => kubeconfig({}), 7, /HTTP 403/],
    [
      "a wrong CA",
      () => kubeconfig({ token: "sesame" }, { "certificate-authority": cluster.tls!.ca }),
      7,
      /TLS with the API/,
    ],
    [
      "a wrong name",
      () => kubeconfig({}, { "certificate-authority": "ca", "tls-server-name": "other" }),
      7,
      /TLS with/,
    ],
    [
      "a key of another certificate",
      () => kubeconfig({ "client-certificate": "cert", "client-key": cluster.tls!.key }),
      2,
      /does not match/,
    ],
    ["broken YAML", () => folder.write("config", "users:\n- token: sesame: [\n"), 2, /line 2/],
  ];
  for (const [name, write, code, message] of failing) {
    await t.step(`${name} fails at once`, async () => {
      const result = await list(write());
      assert.equal(result.code, code, result.stderr);
      assert.match(result.stderr, message);
      assert.doesNotMatch(result.stderr, /sesame|trying again/);
    });
  }
});
