// @plan etcd=3.7 seconds=35 cores=0.35
// What kv restore makes of Kubernetes objects, on an etcd that has their keys and no API server.
import assert from "node:assert/strict";
import { CallRelay } from "../../rig/call-relay.ts";
import { EtcdClient, fill } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import type { Result } from "../../rig/process.ts";
import { quorate, spawnQuorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

const DEFINITION = "apiextensions.k8s.io/customresourcedefinitions/mice.example.com";
const MOUSE = { apiVersion: "example.com/v1", kind: "Mouse" };
const CONFIG_MAP = { apiVersion: "v1", kind: "ConfigMap" };
const NAMESPACE = { apiVersion: "v1", kind: "Namespace" };
const ENCRYPTED = "k8s:enc:kms:v2:vault:noise";

Deno.test("kv restore of Kubernetes objects", async (t) => {
  await using cluster = await startCluster({ size: 1, noFsync: true, start: false });
  using relay = new CallRelay();
  const endpoints = ["--endpoints", relay.front(cluster.members[0])];
  await cluster.start();
  using client = new EtcdClient(cluster.endpoints);
  const now = async (): Promise<number> => (await client.status()).revision;
  /** An object's UID is its name. */
  const put = (path: string, type: object, metadata: object = {}, spec?: object): Promise<number> => {
    const name = path.split("/").at(-1);
    const namespace = /\/(shop[^/]*)\//.exec(path)?.[1];
    const object = { ...type, metadata: { name, namespace, uid: name, ...metadata }, spec };
    return client.put(`/registry/${path}`, JSON.stringify(object));
  };
  const ownedBy = (type: object, name: string): object => ({ ownerReferences: [{ ...type, name, uid: name }] });
  const restore = async (words: string, revision: number, code = 0): Promise<Result> => {
    const result = await quorate(["kv", "restore", ...words.split(" "), `--revision=${revision}`, ...endpoints]);
    assert.equal(result.code, code, result.stdout + result.stderr);
    return result;
  };
  const counts = (result: Result): object => {
    const { restored, skippedBecause } = result.json();
    return { restored, ...Object.fromEntries(Object.entries(skippedBecause).filter(([, count]) => count)) };
  };

  await put(DEFINITION, { apiVersion: "apiextensions.k8s.io/v1", kind: "CustomResourceDefinition" }, {}, {
    group: "example.com",
    names: { kind: "Mouse", plural: "mice" },
  });
  await put("namespaces/shop", NAMESPACE);
  await put("example.com/mice/shop/top", MOUSE);
  await put("configmaps/shop/middle", CONFIG_MAP, ownedBy(MOUSE, "top"));
  await put("configmaps/shop/bottom", CONFIG_MAP, ownedBy(CONFIG_MAP, "middle"));
  const whole = await put("configmaps/shop-test/other", CONFIG_MAP);

  await t.step("a restore by prefix writes the definition, then owners, then what they own", async () => {
    await client.deletePrefix("/registry/");
    using watch = await client.watch("/registry/", { fromRevision: await now() + 1 });
    assert.deepEqual(counts(await restore("/registry/ --json", whole)), { restored: 6 });
    await until("six writes", () => watch.events.length === 6);
    assert.deepEqual(
      watch.events.map(({ key }) => key.split("/").at(-1)),
      ["mice.example.com", "other", "top", "middle", "bottom", "shop"],
    );
  });

  await t.step("a second restore writes nothing, not even a probe for the garbage collector", async () => {
    const before = await put("leases/kube-system/any", { apiVersion: "coordination.k8s.io/v1", kind: "Lease" });
    assert.deepEqual(counts(await restore("--namespace shop --json", whole)), { restored: 0, same: 4 });
    assert.equal(await now(), before);
  });

  await t.step("with no garbage collector, the wait ends and leaves no probe", async () => {
    await client.deletePrefix("/registry/configmaps/");
    const result = await restore("--namespace shop --json", whole);
    assert.deepEqual(counts(result), { restored: 2, same: 2 });
    assert.match(result.stderr, /no sign that a garbage collector has caught up/);
    assert.equal((await client.range("/registry/leases/")).length, 1);
    await client.deletePrefix("/registry/leases/");
  });

  await t.step("objects whose owner is gone or new are named, and written only with --force", async () => {
    await client.deletePrefix("/registry/configmaps/");
    const words = "/registry/configmaps/shop/ --json";
    assert.deepEqual(counts(await restore(`${words} --dry-run`, whole)), { restored: 2 });
    await put("example.com/mice/shop/top", MOUSE, { uid: "new" });
    assert.deepEqual(counts(await restore(words, whole)), { restored: 0, ownerGone: 2 });
    await client.deletePrefix("/registry/example.com/");
    const { stderr } = await restore(words, whole);
    assert.match(stderr, /shop\/middle" is skipped: .* without its owner, "Mouse\/top"/);
    assert.match(stderr, /shop\/bottom" is skipped: .* without its owner, "ConfigMap\/middle"/);
    assert.deepEqual(await client.range("/registry/configmaps/"), []);
    const forced = await restore(`${words} --force`, whole);
    assert.deepEqual(counts(forced), { restored: 2 });
    assert.match(forced.stderr, /shop\/middle" is taken only because of --force: .*"Mouse\/top"/);
  });

  await t.step("an object whose definition is gone is named, and what it owns waits for a second run", async () => {
    await client.deletePrefix("/registry/");
    const result = await restore("--namespace shop --json", whole);
    assert.deepEqual(counts(result), { restored: 2, ownerGone: 2 });
    assert.match(result.stderr, /shop\/top" is not served, since its definition ".*mice.example.com" is gone/);
    await restore(`/registry/${DEFINITION}`, whole);
    assert.deepEqual(counts(await restore("--namespace shop --json", whole)), { restored: 2, same: 2 });
  });

  await t.step("an aggregated API server's object needs no definition", async () => {
    const revision = await put("wardle.io/flunders/shop/a", { apiVersion: "wardle.io/v1", kind: "Flunder" });
    await client.deletePrefix("/registry/wardle.io/");
    assert.match((await restore("/registry/wardle.io/ --dry-run", revision)).stderr, /is not served/);
    await put("apiregistration.k8s.io/apiservices/v1.wardle.io", { apiVersion: "v1", kind: "APIService" });
    assert.doesNotMatch((await restore("/registry/wardle.io/ --dry-run", revision)).stderr, /is not served/);
  });

  await t.step("a wrong namespace or moment is refused", async () => {
    const terminating = await put("namespaces/shop", NAMESPACE, { deletionTimestamp: "2026-01-01T00:00:00Z" });
    await client.deletePrefix("/registry/configmaps/");
    assert.match((await restore("--namespace shop", whole, 5)).stderr, /still Terminating/);
    assert.deepEqual(counts(await restore("/registry/configmaps/shop/ --json", whole)), { restored: 0, deleting: 2 });
    await client.deletePrefix("/registry/");
    assert.match((await restore("--namespace shop", terminating, 5)).stderr, /choose an earlier moment/);
    await restore("--namespace shoe", whole, 6);
    for (const words of ["--namespace shop/", "--namespace shop /registry/", "--json"]) await restore(words, whole, 2);
    assert.deepEqual(await client.range("/registry/"), []);
  });

  await t.step("encrypted objects that may own each other stop only --namespace", async () => {
    for (const path of ["secrets/shop/a", "secrets/blog/a", "pods/shop/a"]) {
      await client.put(`/registry/${path}`, ENCRYPTED);
    }
    const revision = await put("namespaces/shop", NAMESPACE);
    await client.deletePrefix("/registry/");
    const problem = /the owners of .* cannot be read/;
    assert.match((await restore("--namespace shop", revision, 5)).stderr, problem);
    assert.deepEqual(await client.range("/registry/"), []);
    assert.match((await restore("/registry/ --dry-run", revision)).stderr, problem);
    assert.doesNotMatch(
      (await restore("--key-prefix /registry/secrets shop/ blog/ --dry-run", revision)).stderr,
      problem,
    );
    assert.deepEqual(counts(await restore("--namespace shop --force --json", revision)), { restored: 3 });
  });

  await t.step("only a large restore needs a temporary file, which is private and has no name", async () => {
    const count = await fill(cluster, 9e6, { prefix: "/large/", valueBytes: 100_000 });
    const revision = await client.put("/large/last", "word");
    await client.deletePrefix("/large/");
    const folder = cluster.folder.file("scratch");
    await restore(`/large/last --temp-dir ${folder} --dry-run`, revision);
    assert.match((await restore(`/large/ --temp-dir ${folder}`, revision, 1)).stderr, /cannot write to/);
    Deno.mkdirSync(folder);
    const args = ["kv", "restore", "/large/", `--revision=${revision}`, "--temp-dir", folder, "--json", ...endpoints];
    const writing = Promise.withResolvers<void>();
    const looked = Promise.withResolvers<void>();
    relay.beforeCall = (method) => {
      if (method !== "Txn") return;
      writing.resolve();
      return looked.promise;
    };
    await using child = spawnQuorate(args);
    await Promise.race([writing.promise, child.exit]);
    const open = [...Deno.readDirSync(`/proc/${child.pid}/fd`)].map(({ name }) => `/proc/${child.pid}/fd/${name}`)
      .filter((path) => Deno.readLinkSync(path).startsWith(folder)).map((path) => Deno.statSync(path));
    looked.resolve();
    assert.deepEqual(open.map(({ mode, nlink }) => [mode! & 0o777, nlink]), [[0o600, 0]]);
    assert.equal((await child.exit).json().restored, count + 1);
    assert.equal(await client.get("/large/last"), "word");
  });
});
