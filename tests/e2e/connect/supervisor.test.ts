// @plan etcd=3.7 seconds=9 cores=0.35
import assert from "node:assert/strict";
import { createHash, X509Certificate } from "node:crypto";
import { startCluster } from "../../rig/cluster.ts";
import { createAuthority } from "../../rig/pki.ts";
import { startProxy } from "../../rig/proxy.ts";
import { quorate } from "../../rig/quorate.ts";
import { startSupervisor } from "../../rig/supervisor.ts";
import { tempFolder } from "../../rig/temp.ts";

Deno.test("first endpoints from a supervisor", async (t) => {
  await using cluster = await startCluster({ size: 1, tls: true });
  const [member] = cluster.members;
  await using supervisor = await startSupervisor({ host: member.host, members: [member], password: "pass:word" });
  using folder = tempFolder();
  const list = (flags: string[], env = {}) => {
    supervisor.requests.length = 0;
    return quorate(["member", "list", "--json", "--timeout", "30s", ...cluster.tlsFlags, ...flags], { env });
  };
  const sentCredentials = () => supervisor.requests.filter((request) => request.authorization !== null);
  const [hash] = supervisor.token.slice(3).split("::");

  await t.step("the long token, whose credentials go to /db/info only", async () => {
    const result = await list(supervisor.flags());
    assert.equal(result.stderr, "");
    assert.equal(result.json().members[0].id, member.id);
    assert.deepEqual(sentCredentials().map(({ path }) => path), ["/db/info"]);
  });

  await t.step("K3S_URL and a short K3S_TOKEN, with a warning", async () => {
    const result = await list([], { K3S_URL: supervisor.url, K3S_TOKEN: supervisor.password });
    assert.equal(result.json().clusterId, cluster.id, result.stderr);
    assert.match(result.stderr, /no CA hash/);
  });

  await t.step("another cluster's hash stops the token from being sent", async () => {
    const result = await list(supervisor.flags(supervisor.token.replace(hash, "0".repeat(64))));
    assert.equal(result.code, 7, result.stderr);
    assert.match(result.stderr, /does not match the hash/);
    assert.deepEqual(sentCredentials(), []);
  });

  await t.step("a token given in place of its file is not shown", async () => {
    const result = await list(["--server", supervisor.url], { K3S_TOKEN_FILE: supervisor.token });
    assert.equal(result.code, 2, result.stderr);
    assert.doesNotMatch(result.stdout + result.stderr, /pass:word/);
  });

  for (const credentials of ["server:wrong-secret", "node:pass:word", "abcdef.0123456789abcdef"]) {
    await t.step(`${credentials} is denied, and not shown`, async () => {
      const result = await list(supervisor.flags(`K10${hash}::${credentials}`));
      assert.equal(result.code, 7, result.stderr);
      assert.match(result.stderr, /HTTP 40[13].*server token/);
      assert.doesNotMatch(result.stdout + result.stderr, /wrong-secret|pass:word|0123456789abcdef/);
    });
  }

  await t.step("a bundle is hashed by its root, which vouches for its own chain only", async () => {
    const own = supervisor.cacerts;
    const other = Deno.readTextFileSync((await createAuthority(folder.path, "other")).cert);
    const tokenFor = (pem: string) =>
      `K10${createHash("sha256").update(new X509Certificate(pem).raw).digest("hex")}::server:${supervisor.password}`;
    try {
      supervisor.cacerts = own + other;
      assert.equal((await list(supervisor.flags(tokenFor(own)))).json().clusterId, cluster.id);
      // The hash is right, but the server's certificate comes from a CA that was only appended.
      supervisor.cacerts = other + own;
      const result = await list(supervisor.flags(tokenFor(other)));
      assert.equal(result.code, 7, result.stderr);
      assert.deepEqual(sentCredentials(), []);
    } finally {
      supervisor.cacerts = own;
    }
  });

  await t.step("a failing /db/info is retried, and named at the deadline", async () => {
    supervisor.faults.set("/db/info", 500);
    const result = await list([...supervisor.flags(), "--timeout", "3s"]);
    assert.equal(result.code, 4, result.stderr);
    assert.match(result.json().error.message, /supervisor/);
  });

  await t.step("the proxy falls back to the host's port 2379, and pings with the same CA", async () => {
    supervisor.faults.set("/db/info", 500);
    await using proxy = await startProxy([...supervisor.flags(), ...cluster.tlsFlags, "--probe", "ping"]);
    assert.match(proxy.log(), new RegExp(`falling back to ${member.clientUrl}`));
    await proxy.child.waitFor("a ping", () => supervisor.requests.some(({ path }) => path === "/ping"));
    await cluster.etcdctl(["put", "key", "value"], { endpoints: [proxy.url] });
  });
});
