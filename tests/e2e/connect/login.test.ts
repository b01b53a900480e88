// @plan etcd=3.7,3.4 seconds=11 cores=0.35
import assert from "node:assert/strict";
import { startCluster } from "../../rig/cluster.ts";
import { quorate, spawnQuorate } from "../../rig/quorate.ts";

Deno.test("etcd's own authentication", async (t) => {
  await using cluster = await startCluster({ size: 1, flags: ["--auth-token-ttl=1", "--bcrypt-cost=4"] });
  await cluster.etcdctl(["put", "/key", "value"]);
  await cluster.enableAuth("open:sesame");
  const login = ["--user", "root", "--password-file", cluster.folder.write("password", "\ufeffopen:sesame\r\n")];
  const get = (flags: string[], env = {}) =>
    quorate(["kv", "get", "/key", ...flags], { env: { ETCDCTL_ENDPOINTS: cluster.endpoints[0], ...env } });

  const cases: [string, string[], Record<string, string>, number][] = [
    ["flags, over etcdctl's variables", login, { ETCDCTL_USER: "other:wrong" }, 0],
    ["user:password in one variable", [], { ETCDCTL_USER: "root:open:sesame" }, 0],
    ["a wrong password", [], { ETCDCTL_USER: "root", ETCDCTL_PASSWORD: "wrong-sesame" }, 7],
    ["no user", [], {}, 7],
    ["a password on the command line", ["--user", "root:open:sesame"], {}, 2],
  ];
  for (const [name, flags, env, code] of cases) {
    await t.step(name, async () => {
      const result = await get(flags, env);
      assert.deepEqual([result.code, result.stdout], [code, code === 0 ? "value" : ""], result.stderr);
      assert.doesNotMatch(result.stderr, /sesame/);
    });
  }

  await t.step("a command that outlives its token logs in again", async () => {
    const count = async (method: string, code: string) => {
      const lines = (await (await fetch(`${cluster.endpoints[0]}/metrics`)).text()).split("\n");
      const prefix = `grpc_server_handled_total{grpc_code="${code}",grpc_method="${method}"`;
      return Number(lines.find((line) => line.startsWith(prefix))!.split(" ")[1]);
    };
    const [logins, rounds] = [await count("Authenticate", "OK"), await count("Txn", "OK")];
    await using compactor = spawnQuorate(["compact", "--every", "3s", ...cluster.quorateFlags, ...login]);
    await compactor.waitFor("a second login", async () => await count("Authenticate", "OK") >= logins + 2);
    await compactor.waitFor("two rounds", async () => await count("Txn", "OK") >= rounds + 2);
    assert.doesNotMatch(compactor.log(), /warn|error/);
  });
});
