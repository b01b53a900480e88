// @plan etcd=3.7 seconds=91 cores=0.55
// A deleted namespace comes back, and stays, under a real kube-apiserver and kube-controller-manager.
import assert from "node:assert/strict";
import { startApiserver } from "../../rig/apiserver.ts";
import { startCluster } from "../../rig/cluster.ts";
import { startControllerManager } from "../../rig/controller-manager.ts";
import { quorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

const SHOP = "/api/v1/namespaces/shop";
const WIDGETS = "/apis/example.com/v1/namespaces/shop/widgets";
const KINDS = "configmaps,deployments,endpoints,endpointslices,persistentvolumeclaims,pods,replicasets,secrets," +
  "serviceaccounts,services,widgets";
const ENCRYPTION = {
  apiVersion: "apiserver.config.k8s.io/v1",
  kind: "EncryptionConfiguration",
  resources: [{
    resources: ["secrets"],
    providers: [{ secretbox: { keys: [{ name: "a", secret: btoa("k".repeat(32)) }] } }],
  }],
};

interface Created {
  apiVersion: string;
  kind: string;
  metadata: { name: string; uid: string };
}

const ownedBy = ({ apiVersion, kind, metadata: { name, uid } }: Created) => [{ apiVersion, kind, name, uid }];

Deno.test("a deleted namespace comes back with one command, and stays", async (t) => {
  await using cluster = await startCluster({ size: 1, noFsync: true });
  await using api = await startApiserver({ etcdUrl: cluster.endpoints, encryptionConfig: ENCRYPTION });
  const encryption = ["--encryption-config", cluster.folder.write("enc.yaml", JSON.stringify(ENCRYPTION))];
  const snapshot = cluster.folder.file("etcd.db");
  const restore = (...args: string[]) =>
    quorate(["kv", "restore", "--namespace", "shop", "--snapshot", snapshot, ...args, ...cluster.quorateFlags]);
  const create = (path: string, name: string, body: object = {}, owner?: Created) =>
    until(`${path}/${name}`, async () => {
      const reply = await api.request("POST", path, {
        ...body,
        metadata: { name, ownerReferences: owner && ownedBy(owner) },
      });
      assert.equal(reply.status, 201, JSON.stringify(reply.body));
      return reply.body;
    });
  const get = async (path: string) => (await api.request("GET", path)).body;
  const gone = (path: string) =>
    until(`${path} to go`, async () => (await api.request("GET", path)).status === 404, { timeoutMs: 90_000 });
  const inventory = async (): Promise<string[]> => {
    const { stdout, stderr, code } = await api.kubectl(["get", KINDS, "--namespace=shop", "--output=json"]);
    assert.equal(code, 0, stderr);
    return [await get(SHOP), ...JSON.parse(stdout).items]
      .map(({ kind, metadata: { name, uid } }: Created) => `${kind} ${name} ${uid}`).sort();
  };
  const widget = { apiVersion: "example.com/v1", kind: "Widget" };
  /** The collector takes each resource's events in order, so it has seen all before an orphan that it has deleted. */
  const collectorCaughtUp = async () => {
    const nobody = { ...widget, metadata: { name: "nobody", uid: crypto.randomUUID() } };
    const template = { metadata: { labels: { a: "b" } }, spec: { containers: [{ name: "a", image: "a" }] } };
    const baits = {
      "/api/v1/namespaces/default/configmaps": {},
      "/api/v1/namespaces/default/secrets": {},
      "/api/v1/namespaces/default/pods": { spec: template.spec },
      "/apis/example.com/v1/namespaces/default/widgets": widget,
      "/apis/apps/v1/namespaces/default/replicasets": {
        spec: { replicas: 0, selector: { matchLabels: { a: "b" } }, template },
      },
    };
    // A missing owner is queued before its dependents are, which takes a second round.
    for (const name of ["first", "second"]) {
      for (const [path, body] of Object.entries(baits)) await create(path, name, body, nobody);
      for (const path of Object.keys(baits)) await gone(`${path}/${name}`);
    }
  };

  const schema = { openAPIV3Schema: { type: "object" } };
  await create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", "widgets.example.com", {
    spec: {
      group: "example.com",
      scope: "Namespaced",
      names: { plural: "widgets", kind: "Widget" },
      versions: [{ name: "v1", served: true, storage: true, schema }],
    },
  });
  await create("/api/v1/namespaces", "shop");
  const owner = await create(WIDGETS, "owner", widget);
  await using _controllers = await startControllerManager(api);
  for (let index = 0; index < 600; index++) await create(`${SHOP}/configmaps`, `owned-${index}`, {}, owner);
  // A chain that runs against the order of the keys, and through an encrypted value.
  const middle = await create(WIDGETS, "middle", widget, owner);
  const secret = await create(`${SHOP}/secrets`, "owned", { stringData: { word: "one" } }, middle);
  await create(`${SHOP}/configmaps`, "last", {}, secret);
  await create(`${SHOP}/secrets`, "db", { stringData: { word: "two" } });
  for (const name of ["api", "web"]) {
    const labels = { app: name };
    const template = { metadata: { labels }, spec: { containers: [{ name, image: name }] } };
    const spec = { replicas: 2, selector: { matchLabels: labels }, template };
    await create("/apis/apps/v1/namespaces/shop/deployments", name, { spec }, name === "api" ? owner : undefined);
    await create(`${SHOP}/services`, name, { spec: { type: "NodePort", selector: labels, ports: [{ port: 80 }] } });
  }
  const [accessModes, storage] = [["ReadWriteOnce"], { storage: "1Gi" }];
  const volume = { accessModes, capacity: storage, hostPath: { path: "/nowhere" } };
  await create("/api/v1/persistentvolumes", "disk", { spec: volume });
  await create(`${SHOP}/persistentvolumeclaims`, "data", { spec: { accessModes, resources: { requests: storage } } });
  const volumeIs = (phase: string) =>
    until(`a ${phase} volume`, async () => (await get("/api/v1/persistentvolumes/disk")).status.phase === phase);
  await volumeIs("Bound");
  const before = await until("the controllers' objects", async () => {
    const all = await inventory();
    const count = (kind: string) => all.filter((line) => line.startsWith(`${kind} `)).length;
    return ["Pod", "Endpoints", "EndpointSlice", "ServiceAccount"].map(count).join() === "4,2,2,1" && all;
  });
  await collectorCaughtUp();
  const service = await get(`${SHOP}/services/web`);
  await cluster.etcdctl(["snapshot", "save", snapshot]);

  await t.step("nothing is written while the namespace is Terminating", async () => {
    await create(`${SHOP}/configmaps`, "hold");
    await api.request("PATCH", `${SHOP}/configmaps/hold`, { metadata: { finalizers: ["example.com/hold"] } });
    // Owners that go before their dependents are the ones that the collector remembers.
    await api.request("DELETE", `${WIDGETS}/owner`);
    await api.request("DELETE", SHOP);
    const { code, stderr } = await restore();
    assert.equal(code, 5, stderr);
    assert.match(stderr, /the namespace "shop" is still Terminating/);
    await api.request("PATCH", `${SHOP}/configmaps/hold`, { metadata: { finalizers: null } });
  });

  for (const flags of [encryption, []]) {
    await t.step(`all of it stays, ${flags.length > 0 ? "with" : "without"} the encryption keys`, async () => {
      await api.request("DELETE", SHOP);
      await gone(SHOP);
      await volumeIs("Released");
      const { code, stdout, stderr } = await restore(...flags);
      assert.equal(code, 0, stderr);
      assert.match(stdout, /^restored \d+ keys from revision \d+\n$/);
      assert.match(stderr, /claims the PersistentVolume "\/registry\/persistentvolumes\/disk", which is still there/);
      await collectorCaughtUp();
      assert.deepEqual(await inventory(), before);
      assert.equal((await get(`${SHOP}/secrets/db`)).data.word, btoa("two"));
      const address = `/apis/networking.k8s.io/v1/ipaddresses/${service.spec.clusterIP}`;
      await until("the Service's IPAddress", async () => (await get(address)).spec.parentRef.name === "web");
      await volumeIs("Bound");
    });
  }

  await t.step("a second restore finds nothing missing, and disturbs nothing", async () => {
    const { restored, changed, skipped } = (await restore(...encryption, "--json")).json();
    assert.deepEqual([restored, changed], [0, false]);
    assert.ok(skipped >= before.length);
    await collectorCaughtUp();
    assert.deepEqual(await inventory(), before);
  });

  await t.step("all of it stays, though the collector is still deleting what the owner had", async () => {
    await api.request("DELETE", `${WIDGETS}/owner`);
    const { code, stderr } = await restore(...encryption);
    assert.equal(code, 0, stderr);
    await collectorCaughtUp();
    // In a namespace that exists, an owned Deployment may make its ReplicaSet and Pods anew before the old are back.
    const lasting = (all: string[]) =>
      all.filter((line) => !line.startsWith("Pod api-")).map((line) => line.replace(/^(ReplicaSet api-\S+) .*/, "$1"));
    assert.deepEqual(lasting(await inventory()), lasting(before));
  });

  await t.step("a Service whose address another has taken is named, and left out", async () => {
    const { clusterIP, ports: [{ nodePort }] } = service.spec;
    await api.request("DELETE", `${SHOP}/services/web`);
    await api.request("DELETE", `${SHOP}/services/api`);
    await create("/api/v1/namespaces/default/services", "rival", { spec: { clusterIP, ports: [{ port: 80 }] } });
    const skipped = async (address: string) => {
      const result = await restore("--json");
      assert.equal(result.json().skippedBecause.addressTaken, 1);
      assert.ok(
        result.stderr.includes(`shop/web" is skipped: "/registry/services/specs/default/rival" now has its ${address}`),
        result.stderr,
      );
    };
    await skipped(`cluster IP ${clusterIP}`);
    await api.request("DELETE", "/api/v1/namespaces/default/services/rival");
    await create("/api/v1/namespaces/default/services", "rival", {
      spec: { type: "NodePort", ports: [{ port: 80, nodePort }] },
    });
    await skipped(`node port ${nodePort}`);
    assert.deepEqual((await get(`${SHOP}/services`)).items.map(({ metadata }: Created) => metadata.name), ["api"]);
  });
});
