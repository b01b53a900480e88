// @plan etcd=3.7 seconds=23 cores=0.7
// The guide for getting data back, under a real kube-apiserver.
import assert from "node:assert/strict";
import { dirname } from "node:path";
import { parse } from "yaml";
import { startApiserver } from "../../rig/apiserver.ts";
import { EtcdClient } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { blocksFor } from "../../rig/manual.ts";
import { mustRun, shellQuote } from "../../rig/process.ts";
import { quorate, quorateBinary, spawnQuorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

const SHOP = "/api/v1/namespaces/shop";
const ENCRYPTION = {
  apiVersion: "apiserver.config.k8s.io/v1",
  kind: "EncryptionConfiguration",
  resources: [{
    resources: ["secrets"],
    providers: [{ aescbc: { keys: [{ name: "a", secret: btoa("k".repeat(32)) }] } }],
  }],
};
const DEFINITION = {
  metadata: { name: "widgets.example.com" },
  spec: {
    group: "example.com",
    scope: "Namespaced",
    names: { plural: "widgets", kind: "Widget" },
    versions: [{
      name: "v1",
      served: true,
      storage: true,
      schema: { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } },
    }],
  },
};

Deno.test("what was deleted under kube-apiserver comes back", async (t) => {
  await using cluster = await startCluster({ size: 1, noFsync: true });
  await using api = await startApiserver({ etcdUrl: cluster.endpoints, encryptionConfig: ENCRYPTION });
  using client = new EtcdClient(cluster.endpoints);
  const location = cluster.folder.file("backups");
  const encryption = ["--encryption-config", cluster.folder.write("enc.yaml", JSON.stringify(ENCRYPTION))];
  const kv = (...args: string[]) => quorate(["kv", ...args, "--key-prefix", "/registry", ...cluster.quorateFlags]);
  const send = (method: string, path: string, body?: object) =>
    until(`${method} ${path}`, async () => {
      const reply = await api.request(method, path, body);
      assert.ok(reply.status < 300, JSON.stringify(reply.body));
      return reply.body;
    });
  const kubectl = async (words: string, stdin?: string) => {
    const { code, stdout, stderr } = await api.kubectl(["--namespace=shop", ...words.split(" ")], { stdin });
    assert.equal(code, 0, stderr);
    return stdout;
  };
  /** As kubectl shows them, but for the revision, which is not part of a stored value. */
  const objects = async (what: string) => {
    const { items } = JSON.parse(await kubectl(`get ${what} --output=json --show-managed-fields`));
    for (const { metadata } of items) delete metadata.resourceVersion;
    return items;
  };
  const guide = async (title: string, changes: Record<string, string> = {}) => {
    const script = Object.entries({ "/var/backups/etcd": location, ...changes })
      .reduce(
        (text, [written, ours]) => text.replaceAll(written, ours),
        blocksFor(`get-data-back: quorate kv ${title}`)[0].script,
      );
    const program = cluster.folder.write("bin/quorate", `#!/bin/sh\nexec ${shellQuote(quorateBinary())} "$@"\n`, 0o755);
    const env = {
      PATH: `${dirname(program)}:${Deno.env.get("PATH")}`,
      QUORATE_PRESET: "none",
      QUORATE_ENDPOINTS: cluster.endpoints[0],
    };
    return (await mustRun("sh", ["-ec", script], { env, cwd: cluster.folder.path })).stdout;
  };
  await send("POST", "/api/v1/namespaces", { metadata: { name: "shop" } });

  await t.step("one restore brings back a namespace's last values from the journal", async () => {
    await send("POST", `${SHOP}/secrets`, { metadata: { name: "db" }, stringData: { word: "first" } });
    await using follower = spawnQuorate([
      "snapshot",
      "save",
      location,
      "--follow",
      "--flush-every=100ms",
      ...cluster.quorateFlags,
    ]);
    await follower.waitForLog("journalling");
    await send("POST", `${SHOP}/configmaps`, { metadata: { name: "settings" }, data: { currency: "USD" } });
    await send("POST", `${SHOP}/secrets`, { metadata: { name: "payments" }, stringData: { word: "only" } });
    await send("PATCH", `${SHOP}/secrets/db`, { stringData: { word: "last" } });
    await send("PATCH", `${SHOP}/configmaps/settings`, { data: { currency: "EUR" } });
    const journalled = (key: string, count: number) =>
      until(
        `${key} in the journal`,
        async () => (await kv("history", key, "--from", location, "--json")).json().changes.length === count,
      );
    await journalled("configmaps/shop/settings", 2);
    const at = { "2026-01-01T09:30:00Z": new Date().toISOString() };
    const before = await objects("configmaps,secrets");
    await cluster.etcdctl(["snapshot", "save", cluster.folder.file("etcd.db")]);
    await kubectl("delete configmaps,secrets --all");
    await client.ask("compact", { revision: await client.put("/later", "") });
    await journalled("secrets/shop/payments", 2);
    assert.deepEqual(await objects("configmaps,secrets"), []);

    assert.match(
      (await kv("history", "configmaps/shop/settings", "--from", location)).stdout,
      /^REVISION.*\n(\d+ +put +\d+ B +\S+Z\n){2}\d+ +delete +- +\S+Z\n$/,
    );
    assert.match(await guide("get", at), /currency: EUR/);
    assert.equal(await guide("list"), "secrets/shop/db\nsecrets/shop/payments\n");
    assert.match(await guide("restore --key-prefix", at), /^restored 3 keys/);
    assert.deepEqual(await objects("configmaps,secrets"), before);
    assert.equal(before[1].data.word, btoa("last"));

    // There is no namespace controller here, so the test does its part.
    await kubectl("delete configmaps,secrets --all");
    await send("PUT", `${SHOP}/finalize`, { ...await send("DELETE", SHOP), spec: { finalizers: [] } });
    await until("the namespace to go", async () => (await api.request("GET", SHOP)).status === 404);
    await journalled("namespaces/shop", 3);
    assert.match(await guide("history --key-prefix"), /^REVISION.*\n(\d+ +put .*\n){2}\d+ +delete +- +\S+Z\n$/);
    assert.match(await guide("restore --dry-run", at), /^(create .*\n){4}would restore 4 keys/);
    assert.match(await guide("restore --namespace", at), /^restored 4 keys/);
    assert.deepEqual(await objects("configmaps,secrets"), before);
    assert.equal((await send("GET", SHOP)).status.phase, "Active");
  });

  await t.step("a recent change is undone from the cluster's own history", async () => {
    const revision = await client.put("/flags/checkout", "on");
    await client.put("/flags/checkout", "off");
    await guide("history /flags", { "--revision 211": `--revision ${revision}` });
    assert.equal(await client.get("/flags/checkout"), "on");
  });

  await t.step("--decode gives what kubectl shows", async () => {
    const metadata = {
      name: "rich",
      labels: { on: "yes", empty: "" },
      annotations: { note: "a: b\n\tc\n", harmful: "\x1b[2J\x9b\u202e", number: "0123" },
      finalizers: ["example.com/hold"],
      ownerReferences: [{
        apiVersion: "v1",
        kind: "Node",
        name: "n",
        uid: "1",
        controller: true,
        blockOwnerDeletion: false,
      }],
    };
    await send("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", DEFINITION);
    const data = { "a.conf": "x = 1\ny = é\n", none: "" };
    await send("POST", `${SHOP}/configmaps`, { metadata, data, binaryData: { bytes: "/wA=" }, immutable: false });
    await send("POST", `${SHOP}/secrets`, { metadata, stringData: data, type: "example.com/mine", immutable: true });
    await send("POST", "/apis/example.com/v1/namespaces/shop/widgets", {
      apiVersion: "example.com/v1",
      kind: "Widget",
      metadata,
      spec: { sizes: [1, 2.5], deep: { flag: false } },
    });
    await send("POST", `${SHOP}/pods`, { metadata, spec: { containers: [{ name: "a", image: "a" }] } });
    await send("DELETE", `${SHOP}/secrets/rich`);
    const folders = ["configmaps", "secrets", "example.com/widgets", "pods"];
    const shown = await objects("configmaps/rich secrets/rich widgets.example.com/rich pods/rich");
    const decoded: string[] = [];
    for (const [index, folder] of folders.entries()) {
      const { stdout, stderr } = await kv("get", `${folder}/shop/rich`, "--decode", ...encryption);
      const { apiVersion, kind, metadata } = shown[index];
      const { items } = parse(stdout);
      const partial = { apiVersion, kind, items, metadata: { ...metadata, selfLink: [items] } };
      assert.deepEqual(parse(stdout), folder === "pods" ? partial : shown[index]);
      assert.equal(/left out: all but the type and metadata/.test(stderr), folder === "pods");
      assert.ok(![..."\x1b\x9b\u202e"].some((character) => stdout.includes(character)));
      decoded.push(stdout);
    }
    // kubectl's own parser reads the same, and the API server takes it as a new object.
    const copy = JSON.parse(
      await kubectl("create --filename=- --output=json", decoded[0].replace("name: rich", "name: copy")),
    );
    assert.deepEqual([copy.data, copy.metadata.labels, copy.metadata.annotations], [
      data,
      metadata.labels,
      metadata.annotations,
    ]);
    assert.deepEqual((await kv("get", "configmaps/shop/rich", "--decode", "--json")).json().object, shown[0]);
  });

  await t.step("what --decode gives only in part is refused, however it is sent", async () => {
    // Both kinds are valid with nothing but metadata, and a Role has no spec.
    const kinds = {
      networkpolicies: ["networking.k8s.io", { spec: { podSelector: {}, ingress: [{ ports: [{ port: 443 }] }] } }],
      roles: ["rbac.authorization.k8s.io", { rules: [{ apiGroups: [""], resources: ["pods"], verbs: ["get"] }] }],
    } as const;
    for (const [resource, [group, body]] of Object.entries(kinds)) {
      const path = `/apis/${group}/v1/namespaces/shop/${resource}`;
      await send("POST", path, { metadata: { name: "web" }, ...body });
      const yaml = (await kv("get", `${resource}/shop/web`, "--decode")).stdout;
      const { object } = (await kv("get", `${resource}/shop/web`, "--decode", "--json")).json();
      assert.deepEqual(parse(yaml), object);
      const refuses = async (...commands: string[]) => {
        const before = await objects(resource);
        for (const command of commands) {
          const args = [...command.split(" "), "--validate=false", "--filename=-"];
          assert.equal((await api.kubectl(args, { stdin: yaml })).code, 1, command);
        }
        assert.deepEqual(await objects(resource), before);
      };
      await refuses("apply", "apply --server-side --force-conflicts", "replace", "replace --force");
      assert.equal((await api.request("PUT", `${path}/web`, object)).status, 400);
      await send("DELETE", `${path}/web`);
      await refuses("create", "apply");
      assert.equal((await api.request("POST", path, object)).status, 400);
    }
  });
});
