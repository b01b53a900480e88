// @plan etcd=3.7 seconds=51 cores=0.35
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { randomBytes } from "node:crypto";
import { startApiserver } from "../../rig/apiserver.ts";
import { startCluster } from "../../rig/cluster.ts";
import { quorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

const SECRETS = "/api/v1/namespaces/default/secrets";

function provider(type: string, name: string, bytes = 32) {
  return { [type]: { keys: [{ name, secret: randomBytes(bytes).toString("base64") }] } };
}

function configWith(...providers: object[]) {
  return {
    apiVersion: "apiserver.config.k8s.io/v1",
    kind: "EncryptionConfiguration",
    resources: [
      { resources: ["secrets"], providers },
      { resources: ["events", "*.apps"], providers: [{ identity: {} }] },
      ...WILDCARDS,
    ],
  };
}

// A key of its own for each, so that a key which is taken for the wrong resource cannot be opened.
const WILDCARDS = [
  "services",
  "endpoints",
  "nodes",
  "*.",
  "*.rbac.authorization.k8s.io",
  "apiservices.apiregistration.k8s.io",
  "*.*",
].map((resource, index) => ({ resources: [resource], providers: [provider("aesgcm", `rule${index}`, 16)] }));

Deno.test("kv and a real kube-apiserver read each other's values through a key rotation", async (t) => {
  const providers = {
    identity: { identity: {} },
    aescbc: provider("aescbc", "cbc"),
    aesgcm: provider("aesgcm", "gcm"),
    secretbox: provider("secretbox", "box"),
  };
  await using cluster = await startCluster({ size: 1, noFsync: true });
  await using apiserver = await startApiserver({
    etcdUrl: cluster.endpoints,
    encryptionConfig: configWith(providers.identity),
  });
  const kv = (config: object, args: string[], stdin?: Uint8Array) => {
    const file = cluster.folder.write("encryption.json", JSON.stringify(config));
    const flags = ["--key-prefix", "/registry", "--encryption-config", file, ...cluster.quorateFlags];
    return quorate(["kv", ...args, ...flags], { stdin });
  };
  const report = async (config: object, prefix: string) =>
    (await kv(config, ["list", prefix, "--encryption-report", "--json"])).json();

  const inUse: object[] = [];
  for (const [name, entry] of Object.entries(providers)) {
    await t.step(name, async () => {
      inUse.unshift(entry);
      const config = configWith(...inUse);
      if (inUse.length > 1) await apiserver.restart({ encryptionConfig: config });
      const created = await apiserver.request("POST", SECRETS, { metadata: { name }, stringData: { word: "before" } });
      assert.equal(created.status, 201);
      const read = await kv(config, ["get", `secrets/default/${name}`]);
      const object = Buffer.from(read.stdoutBytes).toString("latin1");
      assert.match(object, /^k8s\0.*Secret.*before/s, read.stderr);

      const edited = Buffer.from(object.replace("before", "after!"), "latin1");
      const written = await kv(config, ["put", `secrets/default/${name}`, "--json"], edited);
      assert.equal(written.json().provider, name, written.stderr);
      assert.equal((await apiserver.request("GET", `${SECRETS}/${name}`)).body.data.word, btoa("after!"));
    });
  }

  await t.step("the report says when the old key may go", async () => {
    const withoutOld = configWith(providers.secretbox, providers.aesgcm, providers.identity);
    const rows = async () =>
      (await report(withoutOld, "secrets/")).providers
        .map((row: Record<string, unknown>) => [row.provider, row.keyName, row.count, row.unreadable].join());
    assert.deepEqual(await rows(), ["aescbc,cbc,1,1", "aesgcm,gcm,1,0", "identity,,1,0", "secretbox,box,1,0"]);
    const refused = await kv(withoutOld, ["get", "secrets/default/aescbc"]);
    assert.deepEqual([refused.code, refused.stdout], [1, ""]);
    assert.match(refused.stderr, /aescbc key "cbc"/);

    const { body } = await apiserver.request("GET", `${SECRETS}/aescbc`);
    assert.equal((await apiserver.request("PUT", `${SECRETS}/aescbc`, body)).status, 200);
    assert.deepEqual(await rows(), ["aesgcm,gcm,1,0", "identity,,1,0", "secretbox,box,2,0"]);
  });

  await t.step("everything that the API server stored opens with the rule for its resource", async () => {
    const create = (path: string, name: string) =>
      until(path, async () => (await apiserver.request("POST", path, { metadata: { name } })).status === 201);
    await create("/api/v1/nodes", "node");
    await create("/api/v1/namespaces/default/endpoints", "endpoints");
    const whole = await report(configWith(...inUse), "");
    assert.equal(whole.unreadable, 0, JSON.stringify(whole));
    assert.equal(whole.providers.filter((row: { keyName?: string }) => row.keyName?.startsWith("rule")).length, 7);
  });
});
