// @plan etcd=3.7 seconds=16 cores=0.55
import assert from "node:assert/strict";
import { tool } from "../../../scripts/tools/tool.ts";
import { startCluster } from "../../rig/cluster.ts";
import { startDns } from "../../rig/dns.ts";
import { startKine } from "../../rig/kine.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { quorateOnNode, runOnNode, writeKubeadmConfig } from "../../rig/node-files.ts";
import { createAuthority, readPems } from "../../rig/pki.ts";
import { spawn } from "../../rig/process.ts";
import { quorate } from "../../rig/quorate.ts";
import { tempFolder } from "../../rig/temp.ts";

const LIST = ["member", "list", "--json"];

namespaceTest("the kubeadm preset, on the files that kubeadm makes", async (t) => {
  await using cluster = await startCluster({ size: 1, start: false });
  const { host } = cluster.members[0];
  using node = tempFolder();
  // kubeadm refuses to advertise a loopback address, so the member's real one is added.
  const config = writeKubeadmConfig(
    node,
    "cp1",
    `encryptionAlgorithm: RSA-2048
etcd:
  local:
    serverCertSANs: ["${host}"]
    extraArgs:
    - { name: advertise-client-urls, value: "https://${host}:2379" }
    - { name: listen-client-urls, value: "https://${host}:2379" }
    - { name: initial-cluster, value: "cp1=https://${host}:2380" }
`,
  );
  for (const phase of ["certs all", "etcd local", "control-plane apiserver"]) {
    const made = await runOnNode(node, await tool("kubeadm"), [
      "init",
      "phase",
      ...phase.split(" "),
      "--config",
      config,
    ]);
    assert.equal(made.code, 0, made.stderr);
  }
  const dir = node.file("etc/kubernetes");
  await using etcd = spawn(cluster.release.etcd, [
    "--name=cp1",
    `--data-dir=${node.file("data")}`,
    `--listen-client-urls=https://${host}:2379`,
    `--advertise-client-urls=https://${host}:2379`,
    `--listen-peer-urls=http://${host}:2380`,
    `--initial-advertise-peer-urls=http://${host}:2380`,
    `--initial-cluster=cp1=http://${host}:2380`,
    `--cert-file=${dir}/pki/etcd/server.crt`,
    `--key-file=${dir}/pki/etcd/server.key`,
    `--trusted-ca-file=${dir}/pki/etcd/ca.crt`,
    "--client-cert-auth",
  ]);
  await etcd.waitForLog("serving client");
  const onNode = (flags: string[] = [], env = {}) => quorateOnNode(node, [...LIST, ...flags], { env });

  await t.step("it is detected, and named on stderr", async () => {
    const result = await onNode();
    assert.equal(result.json().members?.[0].name, "cp1", result.stderr);
    assert.match(result.stderr, /using the kubeadm preset, detected in \/etc\/kubernetes/);
  });

  await t.step("it gives its TLS files to endpoints from elsewhere, unless turned off", async () => {
    assert.equal((await onNode([], { ETCDCTL_ENDPOINTS: host })).code, 0);
    assert.equal((await onNode(["--endpoints", `https://${host}`, "--preset", "none"])).code, 7);
  });

  await t.step("etcdctl's variables outrank it only while it is not named", async () => {
    const env = { ETCDCTL_ENDPOINTS: `${host}:1`, ETCDCTL_CACERT: "/etc/kubernetes/pki/ca.crt" };
    assert.equal((await onNode([], env)).code, 4);
    assert.equal((await onNode(["--preset", "kubeadm"], env)).code, 0);
  });

  await t.step("--preset-dir moves the paths in the manifests too", async () => {
    const result = await quorate([...LIST, "--preset-dir", dir]);
    assert.equal(result.code, 0, result.stderr);
  });

  await t.step("doctor and cert list cover the certificates that no client meets", async () => {
    const ask = async (...args) => (await quorate([...args, "--json", "--preset-dir", dir])).json();
    const expiring = async () => (await ask("doctor")).findings.filter(({ check }) => check === "certificates");
    assert.deepEqual(await expiring(), []);
    const authority = await createAuthority(node.file("brief"));
    const paths = [`${dir}/pki/etcd/peer.crt`, `${dir}/pki/apiserver-etcd-client.crt`];
    const originals = paths.map((path) => Deno.readFileSync(path));
    for (const [index, path] of paths.entries()) {
      Deno.copyFileSync((await authority.issue("brief", { days: index + 1 })).cert, path);
    }
    const findings = await expiring();
    assert.deepEqual(findings.map(({ message }) => /^the certificate in (\S+) expires/.exec(message)?.[1]), paths);
    for (const { remedy } of findings) assert.match(remedy, /kubeadm certs renew/);
    const places = (await ask("cert", "list")).certificates.map(({ place }) => place);
    assert.deepEqual(places.slice(0, 2), paths);
    const others = ["ca", "healthcheck-client", "server"].map((name) => `${dir}/pki/etcd/${name}.crt`);
    assert.deepEqual(places.slice(2).sort(), others);
    paths.forEach((path, index) => Deno.writeFileSync(path, originals[index]));
  });

  await t.step("with external etcd, it follows the API server's manifest", async () => {
    const manifest = `${dir}/manifests/kube-apiserver.yaml`;
    const text = Deno.readTextFileSync(manifest).replace(/--etcd-servers=.*/, `--etcd-servers=https://${host}:2379`);
    Deno.writeTextFileSync(manifest, text);
    for (const path of ["manifests/etcd.yaml", "pki/etcd/healthcheck-client.crt"]) Deno.removeSync(`${dir}/${path}`);
    const result = await onNode();
    assert.equal(result.code, 0, result.stderr);
  });

  await t.step("two distributions are never guessed between", async () => {
    node.write("var/lib/rancher/k3s/server/tls/etcd/server-ca.crt", "");
    const result = await onNode();
    assert.equal(result.code, 2);
    assert.match(result.stderr, /kubeadm .* and k3s .* --preset/);
    assert.equal((await onNode([], { QUORATE_PRESET: "kubeadm" })).code, 0);
  });
});

namespaceTest("the k3s and RKE2 presets", async (t) => {
  await using cluster = await startCluster({ size: 1, tls: true });
  const [member] = cluster.members;
  const { ca, cert, key } = readPems(cluster.tls!);
  const server = (name: string, files: Record<string, string>) => {
    const node = tempFolder();
    const tls = { "tls/etcd/server-ca.crt": ca, "tls/etcd/client.crt": cert + ca, "tls/etcd/client.key": key };
    for (const [path, text] of Object.entries({ ...tls, ...files })) {
      node.write(`var/lib/rancher/${name}/server/${path}`, text);
    }
    return node;
  };

  await t.step("while this node's member is down, a peer that it joined is found", async () => {
    const down = cluster.freeAddress();
    using node = server("rke2", {
      "db/etcd/config": `advertise-client-urls: https://${down}:2379
initial-cluster: a-01234567=https://${down}:2380,b-89abcdef=${member.peerUrl}\n`,
    });
    const result = await quorateOnNode(node, LIST);
    assert.equal(result.json().clusterId, cluster.id, result.stderr);
    assert.match(result.stderr, /using the rke2 preset/);
  });

  await t.step("a server without etcd has the members that k3s's load balancer remembers", async () => {
    const state = JSON.stringify({ ServerAddresses: [member.address] });
    using node = server("k3s", { "etc/k3s-etcd-server-load-balancer.json": state });
    assert.equal((await quorateOnNode(node, LIST)).json().clusterId, cluster.id);
  });

  await t.step("a server on SQLite has kine's socket, also while it is stopped", async () => {
    using node = server("k3s", { "db/etcd/name": "cp1-01234567", "db/state.db": "" });
    await using kine = await startKine({ socket: node.file("var/lib/rancher/k3s/server/kine.sock") });
    await kine.client.create("/registry/key", "fine");
    const result = await quorateOnNode(node, ["kv", "get", "/registry/key"]);
    assert.equal(result.stdout, "fine", result.stderr);
    await kine.stop();
    assert.match((await quorateOnNode(node, ["health"])).stdout, /unreachable.*kine\.sock/s);
  });
});

namespaceTest("first endpoints from DNS SRV", async (t) => {
  await using cluster = await startCluster({ size: 1, tls: true });
  const [member] = cluster.members;
  await using plain = await startCluster({ size: 1 });
  using node = tempFolder();
  await member.stop();
  await cluster.authority!.issue("server-1", { hosts: [member.host, "secure.cluster.test"] });
  await member.start();
  using _dns = await startDns(member.host, {
    srv: {
      "_etcd-client-ssl._tcp.cluster.test": ["gone.cluster.test:2379", "secure.cluster.test:2379"],
      "_etcd-client-events._tcp.cluster.test": ["plain.cluster.test:2379"],
    },
    a: { "secure.cluster.test": member.host, "plain.cluster.test": plain.members[0].host },
  });
  node.write("etc/resolv.conf", `nameserver ${member.host}\n`);
  const env = { ETCDCTL_DISCOVERY_SRV: "cluster.test.", ETCDCTL_DISCOVERY_SRV_NAME: "events" };

  await t.step("the TLS service, with one target that does not resolve", async () => {
    const result = await quorateOnNode(node, [...LIST, "--discovery-srv", "cluster.test", ...cluster.tlsFlags]);
    assert.equal(result.json().clusterId, cluster.id, result.stderr);
  });

  await t.step("a named service without TLS, by etcdctl's variables", async () => {
    const result = await quorateOnNode(node, LIST, { env });
    assert.equal(result.json().clusterId, plain.id, result.stderr);
  });

  await t.step("records cannot take TLS away", async () => {
    const result = await quorateOnNode(node, [...LIST, ...cluster.tlsFlags, "--timeout", "2s"], { env });
    assert.equal(result.code, 4);
    assert.match(result.stderr, /no SRV record for _etcd-client-ssl-events._tcp.cluster.test/);
  });
});
