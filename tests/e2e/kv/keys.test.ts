// @plan etcd=3.7 seconds=22 cores=0.55
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { CallRelay } from "../../rig/call-relay.ts";
import { startCluster } from "../../rig/cluster.ts";
import { EtcdClient, fill } from "../../rig/client.ts";
import { mustRun, shellQuote } from "../../rig/process.ts";
import { isOfflineBuild, quorate, quorateBinary } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";
import { databaseSizes } from "../../rig/waste.ts";

const EVERY_BYTE = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));

Deno.test("kv", async (t) => {
  await using cluster = await startCluster({ size: 1, noFsync: true });
  using etcd = new EtcdClient(cluster.endpoints);
  const kv = async (code: number, args: string[], stdin?: string | Uint8Array) => {
    const result = await quorate(["kv", ...args, ...cluster.quorateFlags], { stdin });
    assert.equal(result.code, code, result.stderr);
    return result;
  };
  const shell = (script: string) =>
    mustRun("bash", ["-o", "pipefail", "-c", `q() { ${shellQuote(quorateBinary())} "$@"; }; ${script}`], {
      env: { QUORATE_PRESET: "none", QUORATE_ENDPOINTS: cluster.endpoints[0] },
      cwd: cluster.folder.path,
    });

  await t.step("any bytes go in and come out, under the prefix", async () => {
    await kv(0, ["put", "--key-prefix", "/app", "--escaped", "bin\\xff\\x1b"], EVERY_BYTE);
    assert.deepEqual((await kv(0, ["get", "--escaped", "/app/bin\\xff\\x1b"])).stdoutBytes, EVERY_BYTE);
    await etcd.put("/app2/other", "x");
    await etcd.put("/app/text", "é\n\x1b[2J\\");
    const lines = (await kv(0, ["list", "--key-prefix", "/app/"])).stdout.split("\n");
    assert.match(lines[0], /^bin\\xff\\x1b\t\\x00\\x01[ -~]+\\xff$/);
    assert.deepEqual(lines.slice(1), ["text\té\\x0a\\x1b[2J\\\\", ""]);
    const { keys: [binary, other] } = (await kv(0, ["list", "/app", "--json"])).json();
    assert.deepEqual([binary.keyEncoding, binary.valueEncoding, other.keyEncoding], ["base64", "base64", "utf8"]);
    assert.equal(binary.value, EVERY_BYTE.toString("base64"));
    // A compiled file ends on an argument that is not UTF-8, before any of our code runs.
    const refusal = isOfflineBuild() ? /--escaped.*\n2\n$/ : /\n[1-9]\d*\n$/;
    assert.match((await shell("q kv delete $'/app/bin\\xff\\x1b' 2>&1; echo $?")).stdout, refusal);
    assert.deepEqual((await kv(0, ["get", "--escaped", "/app/bin\\xff\\x1b"])).stdoutBytes, EVERY_BYTE);
    assert.match((await kv(6, ["get", "--key-prefix", "/app", "none"])).stderr, /"\/app\/none"/);
  });

  await t.step("put checks the revision, and repeats nothing", async () => {
    const put = async (code: number, value: string, ...flags: string[]) =>
      (await kv(code, ["put", "/k", "--json", ...flags], value)).json();
    const { modRevision } = await put(0, "one", "--if-revision", "0");
    assert.equal((await put(5, "two", "--if-revision", "0")).error.modRevision, modRevision);
    assert.equal((await put(0, "one")).changed, false);
    assert.equal((await put(0, "two", "--dry-run")).changed, true);
    assert.match((await put(5, "")).error.message, /would wipe/);
    assert.equal(await etcd.get("/k"), "one");
    await put(0, "unused", "--if-revision", `${modRevision}`, "--file", cluster.folder.write("value", "two\r\n"));
    assert.equal(await etcd.get("/k"), "two\r\n");
    await kv(5, ["delete", "/k", "--if-revision", `${modRevision}`]);
    assert.equal((await kv(0, ["delete", "/k", "--json"])).json().deleted, 1);
    assert.equal((await kv(0, ["delete", "/k", "--json"])).json().changed, false);
  });

  await t.step("put keeps a lease, and names etcd's size limit", async () => {
    using lease = await etcd.holdLease("/event", 600);
    await kv(0, ["put", "/event"], "b");
    assert.equal((await kv(0, ["get", "/event", "--json"])).json().lease, lease.id);
    assert.match((await kv(2, ["put", "/big"], new Uint8Array(3_000_000))).stderr, /--max-request-bytes/);
  });

  await t.step("plaintext does not replace an encrypted value unless forced", async () => {
    await etcd.put("/secret", "k8s:enc:aescbc:v1:old:bytes");
    assert.match((await kv(5, ["put", "/secret"], "plain")).stderr, /aescbc key "old"/);
    await kv(0, ["put", "/secret", "--force"], "plain");
    assert.equal(await etcd.get("/secret"), "plain");
  });

  const configWith = (provider, resources = ["secrets"]) => {
    const config = { kind: "EncryptionConfiguration", resources: [{ resources, providers: [provider] }] };
    return ["--encryption-config", cluster.folder.write(`${crypto.randomUUID()}.json`, JSON.stringify(config))];
  };
  const aescbc = (byte) => ({ aescbc: { keys: [{ name: "one", secret: btoa(byte.repeat(32)) }] } });

  await t.step("nor does it go in among encrypted ones, unless that is the file's own rule", async () => {
    await etcd.put("/registry/secrets/a/old", "k8s:enc:aescbc:v1:old:bytes");
    const put = ["put", "/registry/secrets/b/new"];
    for (const flags of [[], ["--dry-run"], configWith(aescbc("a"), ["configmaps"])]) {
      assert.match(
        (await kv(5, [...put, ...flags], "x")).stderr,
        /b\/new" as plaintext, although .*a\/old" is encrypted/,
      );
    }
    assert.equal(await etcd.get(put[1]), undefined);
    await kv(0, [...put, "--force"], "x");
    await kv(0, put, "x");
    await kv(0, [...put, ...configWith({ identity: {} })], "y");
    const typo = await kv(0, ["put", "/registry/secret/b/new", ...configWith(aescbc("a"))], "x");
    assert.match(typo.stderr, /plaintext: .* no rule for secret$/m);
  });

  await t.step("what a wrong aescbc key may have made is not printed unless forced", async () => {
    const [key, config] = ["/registry/secrets/c/noise", configWith(aescbc("a"))];
    await kv(0, ["put", key, ...config], new Uint8Array(15).fill(0xff));
    for (const verb of ["get", "list"]) {
      const { stdout, stderr } = await kv(1, [verb, key, ...config]);
      assert.deepEqual([stdout, /neither an object nor text/.test(stderr)], ["", true]);
    }
    assert.equal((await kv(0, ["get", key, ...config, "--force", "--json"])).json().value, "/".repeat(20));
  });

  const count = await fill(cluster, 12_000 * 100, { prefix: "/many/", valueBytes: 100 });

  await t.step("a long list is whole and in order", async () => {
    const expected = (await etcd.range("/many/")).map(({ key }) => key);
    assert.deepEqual((await kv(0, ["list", "/many/", "--keys-only"])).stdout.trimEnd().split("\n"), expected);
    const limited = (await kv(0, ["list", "/many/", "--limit", "1234", "--json"])).json();
    assert.deepEqual(limited.keys.map(({ key }: { key: string }) => key), expected.slice(0, 1234));
    assert.equal((await kv(0, ["list", "/many/", "--count"])).stdout, `${count}\n`);
    assert.equal((await shell("q kv list /many/ | head -n 1")).stderr, "");
  });

  // The list stands still on a full pipe while the command runs.
  const midway = (flags: string, command: string) =>
    shell(`{ q kv list /many/ ${flags} 2> log; echo $? > code; } | { dd bs=1 count=1; (${command}) >&2; cat; }`);
  const etcdctl = `${shellQuote(cluster.release.etcdctl)} --endpoints ${cluster.endpoints[0]}`;

  await t.step("writes midway do not show", async () => {
    const { stdout } = await midway("", `${etcdctl} put /many/z new; ${etcdctl} del /many/00011999`);
    assert.match(stdout.trimEnd().split("\n").at(-1)!, /^\/many\/00011999\t/);
  });

  await t.step("a compaction midway is an error, inside the document too", async () => {
    const listed = await midway("--json", `${etcdctl} put /later x; q compact --keep 0`);
    assert.match(listed.json().error.message, /was compacted .* incomplete/);
    assert.equal(Deno.readTextFileSync(cluster.folder.file("code")), "1\n");
  });

  await t.step("a recursive delete needs the right count", async () => {
    const remove = ["delete", "/many/", "--recursive", "--json", "--expect-count"];
    assert.equal((await kv(5, [...remove, `${count - 1}`])).json().error.count, count);
    await kv(0, [...remove, `${count}`, "--dry-run"]);
    assert.equal((await kv(0, [...remove, `${count}`])).json().deleted, count);
    assert.deepEqual(await etcd.range("/many/"), []);
    assert.equal(await etcd.get("/later"), "x");
    await etcd.put("compact_rev_key", "1");
    await kv(5, ["delete", "compact", "--recursive", "--expect-count", "1"]);
  });
});

Deno.test("a recursive delete spares a key that came after its count, as the database filled up", async () => {
  using relay = new CallRelay();
  await using cluster = await startCluster({ size: 1, start: false, noFsync: true, quotaBytes: 1_000_000 });
  const endpoint = relay.front(cluster.members[0]);
  await cluster.start();
  using etcd = new EtcdClient(cluster.endpoints);
  await etcd.put("/events/counted", "x");
  const grown = (bytes: number) =>
    until(`${bytes} bytes`, async () => (await databaseSizes(cluster, cluster.members[0])).dbSize > bytes);
  relay.beforeCall = async (method) => {
    if (method !== "Txn") return;
    relay.beforeCall = () => {};
    // etcd refuses a write that would pass the quota. But the next write after a large one copies its page, and does.
    await etcd.put("/large", "x".repeat(800_000));
    await grown(800_000);
    await etcd.put("/events/late", "x");
    await grown(1_000_000);
  };
  const remove = (count: string) =>
    quorate(["kv", "delete", "/events/", "--recursive", "--expect-count", count, "--json", "--endpoints", endpoint]);
  assert.equal((await remove("1")).json().error?.count, 2);
  assert.equal((await etcd.range("/events/")).length, 2);
  assert.equal((await remove("2")).json().deleted, 2);
});
