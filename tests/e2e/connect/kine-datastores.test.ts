// @plan etcd=3.7 seconds=57 cores=0.45
import assert from "node:assert/strict";
import { PATHS } from "../../../lib/k3s/format.ts";
import { assertWritesAndWatches, startApiserver } from "../../rig/apiserver.ts";
import { startKine } from "../../rig/kine.ts";
import { startPostgres } from "../../rig/postgres.ts";
import { startProxy } from "../../rig/proxy.ts";
import { quorate } from "../../rig/quorate.ts";
import { tempFolder } from "../../rig/temp.ts";

for (const database of ["SQLite", "PostgreSQL"]) {
  Deno.test(`kine on ${database}`, async (t) => {
    using folder = tempFolder();
    await using postgres = database === "PostgreSQL" ? await startPostgres() : undefined;
    await using kine = await startKine(postgres ? { datastore: postgres.url } : { socket: folder.file("kine.sock") });
    const run = (args, options = {}) => quorate([...args, ...kine.quorateFlags], { stdin: "x", ...options });
    const names = Array.from({ length: 300 }, (_, index) => `pods/${"aBb"[index % 3]}-${1000 + index}`).sort();
    for (const name of names) await kine.client.create(`/app/${name}`, `value of ${name}`);
    for (const key of ["k3s/apiaddresses", "plain", "é"]) await kine.client.create(key, "x");

    await t.step("kv reads, over several pages, and says that it cannot write", async () => {
      const kv = (...args) => run(["kv", ...args, "--key-prefix", "/app"]);
      assert.equal((await kv("get", names[0])).stdout, `value of ${names[0]}`);
      assert.equal((await kv("list", "pods/", "--keys-only")).stdout, `${names.join("\n")}\n`);
      assert.equal((await kv("list", "pods/b", "--limit", "1")).stdout, "pods/b-1002\tvalue of pods/b-1002\n");
      assert.equal((await kv("list", "pods/b", "--count")).stdout, "100\n");
      assert.equal((await kv("list", "--count")).stdout, "300\n");
      for (const verb of ["put", "delete"]) {
        const result = await kv(verb, names[0]);
        assert.equal(result.code, 5);
        assert.match(result.stderr, /kine/);
      }
      assert.equal(await kine.client.get(`/app/${names[0]}`), `value of ${names[0]}`);
    });

    await t.step("a prefix with no slash, or none at all, lists what etcd would", async () => {
      const list = async (...args) => (await run(["kv", "list", ...args])).stdout;
      assert.equal(await list("pl"), "plain\tx\n");
      assert.equal(await list("k3s", "--count"), "1\n");
      const all = (await kine.client.range("")).map(({ key }) => key);
      assert.ok(all.length > 303);
      assert.equal(await list("--keys-only"), `${all.join("\n")}\n`);
    });

    await t.step("of racing nodes one stores the bootstrap data, and another restores it", async () => {
      const bootstrap = (verb, dir) =>
        run(["bootstrap", verb, "--dir", folder.file(dir)], { env: { K3S_TOKEN: "secret" } });
      const nodes = ["a", "b", "c"];
      for (const node of nodes) for (const path of Object.values(PATHS)) folder.write(`${node}/${path}`, node);
      const saves = await Promise.all(nodes.map((node) => bootstrap("save", node)));
      assert.deepEqual(saves.map(({ code }) => code).sort(), [0, 5, 5], saves.map(({ stderr }) => stderr).join());
      assert.equal((await bootstrap("restore", "new")).code, 0);
      const winner = nodes[saves.findIndex(({ code }) => code === 0)];
      assert.equal(Deno.readTextFileSync(folder.file("new/tls/server-ca.key")), winner);
    });

    await t.step("kube-apiserver writes and watches through the proxy, and outlasts a restart of kine", async () => {
      await using proxy = await startProxy(kine.quorateFlags);
      await using api = await startApiserver({ etcdUrl: proxy.url });
      await assertWritesAndWatches(api, 20, (index) => index === 10 && kine.stop().then(() => kine.start()));
      const { members } = await proxy.status();
      assert.deepEqual(members.map(({ url }) => url), [kine.url], "its invented member is never adopted");
      assert.deepEqual([...Deno.readDirSync(proxy.stateDir)], []);
    });
  });
}
