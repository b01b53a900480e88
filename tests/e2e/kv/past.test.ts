// @plan etcd=3.7 seconds=24 cores=0.65
import assert from "node:assert/strict";
import { etcdRelease } from "../../../scripts/tools/etcd.ts";
import { CallRelay } from "../../rig/call-relay.ts";
import { EtcdClient, fill } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { startKine } from "../../rig/kine.ts";
import { quorate } from "../../rig/quorate.ts";

/** Gives the function that runs `quorate kv WORDS`, and checks its exit code and its log. */
function kvAt(...flags: string[]) {
  return async (words: string, code = 0, log?: RegExp, stdin?: string) => {
    const result = await quorate(["kv", ...words.split(" "), ...flags], { stdin });
    assert.equal(result.code, code, `kv ${words}: ${result.stdout}${result.stderr}`);
    if (log) assert.match(result.stderr, log);
    return result;
  };
}

async function changesOf(kv: ReturnType<typeof kvAt>, words: string): Promise<string[]> {
  const { changes } = (await kv(`history ${words} --json`)).json();
  return changes.map(({ type, revision }: { type: string; revision: number }) => `${type} ${revision}`);
}

Deno.test("kv reads and restores the past", async (t) => {
  await using cluster = await startCluster({ size: 1, noFsync: true, start: false });
  using relay = new CallRelay();
  const kv = kvAt("--endpoints", relay.front(cluster.members[0]));
  const offline = kvAt("--endpoints", `unix://${cluster.folder.file("nothing.sock")}`);
  await cluster.start();
  using client = new EtcdClient(cluster.endpoints);
  const now = async () => (await client.status()).revision;
  const contents = async (prefix: string) => (await client.range(prefix)).map(({ key, value }) => `${key}=${value}`);
  const snapshot = cluster.folder.file("etcd.db");

  const first = await client.put("/a/1", "one");
  await client.put("/a/2", "two");
  const second = await client.put("/a/1", "uno");
  await cluster.etcdctl(["snapshot", "save", snapshot]);
  await client.deletePrefix("/a/");
  const deleted = await now();

  await t.step("get and list read an old revision", async () => {
    assert.equal((await kv(`get /a/1 --revision ${first}`)).stdout, "one");
    assert.equal((await kv(`list /a/ --revision ${second}`)).stdout, "/a/1\tuno\n/a/2\ttwo\n");
    assert.deepEqual((await kv(`list /a/ --count --json --revision ${first}`)).json(), { revision: first, count: 1 });
    await kv(`get /a/2 --revision ${first}`, 6, /there was no key "\/a\/2" at revision/);
    await kv("list --revision 999", 6, new RegExp(`in the future: the cluster is at revision ${deleted}`));
    await kv("get /a/1 --at 10m", 2, /--at needs --from/);
  });

  await t.step("get, list and history read a snapshot with no cluster", async () => {
    assert.equal((await offline(`get /a/1 --snapshot ${snapshot}`)).stdout, "uno");
    assert.equal((await offline(`list --key-prefix /a --snapshot ${snapshot} --limit 1`)).stdout, "1\tuno\n");
    assert.equal((await offline(`list /a/ --count --snapshot ${snapshot}`)).stdout, "2\n");
    assert.deepEqual(await changesOf(offline, `/a/1 --snapshot ${snapshot}`), [`put ${first}`, `put ${second}`]);
    await offline(`get /b --snapshot ${snapshot}`, 6);
  });

  await t.step("history lists a key that is gone, and what a compaction has left", async () => {
    await client.put("/other", "");
    assert.deepEqual(await changesOf(kv, "/a/1"), [`put ${first}`, `put ${second}`, `delete ${deleted}`]);
    assert.deepEqual(await changesOf(kv, `/a/1 --revision ${first}`), [`put ${first}`]);
    await client.ask("compact", { revision: second });
    assert.deepEqual(await changesOf(kv, "/a/2"), [`put ${first + 1}`, `delete ${deleted}`]);
    await kv("history /never", 6, /no change of "\/never" is known: the cluster has compacted/);
    await kv(`get /a/1 --revision ${first}`, 6, new RegExp(`compacted: the cluster has revisions ${second} to`));
    // etcd sends at most 1,000 revisions at a time.
    await Promise.all(Array.from({ length: 2100 }, () => client.put("/busy", "")));
    await client.deletePrefix("/busy");
    await client.put("/other", "");
    assert.equal((await changesOf(kv, "/busy")).length, 2101);
  });

  await t.step("restore creates what is missing, and overwrites only when told to", async () => {
    const before = await client.put("/a/2", "newer");
    const restore = `restore /a/ /a/1 --snapshot ${snapshot}`;
    assert.match(
      (await kv(`${restore} --dry-run`)).stdout,
      /^create +\/a\/1\nskip: differs +\/a\/2\nwould restore 1 key /,
    );
    assert.equal(await now(), before);
    assert.match((await kv(restore)).stdout, /^restored 1 key .*\nskipped 1 key with another value now/);
    assert.deepEqual(await contents("/a/"), ["/a/1=uno", "/a/2=newer"]);
    assert.equal((await kv(`${restore} --json`)).json().changed, false);
    const { restored, skipped } = (await kv(`${restore} --overwrite --json`)).json();
    assert.deepEqual([restored, skipped, await contents("/a/")], [1, 1, ["/a/1=uno", "/a/2=two"]]);
    await kv("restore /a/", 2, /say where the keys come from/);
    await kv(`restore /typo/ --snapshot ${snapshot}`, 6, /no key started with "\/typo\/"/);
  });

  await t.step("restore passes over our own keys and dead leases, and keeps live ones", async () => {
    using alive = await client.holdLease("/quorum/alive", 600);
    using dead = await client.holdLease("/quorum/dead", 600);
    await client.put("/quorate/v1/note", "");
    const revision = await client.put("compact_rev_key", "1");
    await cluster.etcdctl(["lease", "revoke", dead.id]);
    for (const prefix of ["/quor", "compact"]) await client.deletePrefix(prefix);
    const { stdout } = await kv(`restore /quor compact --revision ${revision}`);
    assert.match(stdout, /restored 1 key .*\nskipped 1 key whose lease is gone\nskipped 2 keys under/);
    assert.deepEqual([await contents("/quor"), await contents("compact")], [["/quorum/alive="], []]);
    assert.equal((await kv("get /quorum/alive --json")).json().lease, alive.id);
  });

  await t.step("restore never takes a key that changes while it runs", async () => {
    // The first transaction looks, and the second writes.
    for (const turn of [1, 2]) {
      for (const name of ["created", "deleted", "edited", "quiet"]) await client.put(`/r/${name}`, "old");
      using lease = await client.holdLease("/r/leased", 600);
      const revision = await now();
      await client.deletePrefix("/r/");
      for (const name of ["deleted", "edited"]) await client.put(`/r/${name}`, "new");
      let calls = 0;
      relay.beforeCall = async (method) => {
        if (method !== "Txn" || ++calls !== turn) return;
        for (const name of ["created", "edited"]) await client.put(`/r/${name}`, "theirs");
        await client.deletePrefix("/r/deleted");
        await cluster.etcdctl(["lease", "revoke", lease.id]);
      };
      const result = await kv(
        `restore /r/ --revision ${revision} --overwrite --json`,
        0,
        /"\/r\/edited" changed while/,
      );
      const { restored, skippedBecause: { changed, leaseGone } } = result.json();
      assert.deepEqual([restored, changed, leaseGone], [1, 3, 1]);
      assert.deepEqual(await contents("/r/"), ["/r/created=theirs", "/r/edited=theirs", "/r/quiet=old"]);
    }
  });

  await t.step("restore writes each key once, in batches, though a reply is lost", async () => {
    await fill(cluster, 300 * 100, { prefix: "/big/a", valueBytes: 100 });
    await fill(cluster, 4 * 700_000, { prefix: "/big/b", valueBytes: 700_000 });
    const revision = await now();
    const original = (await kv("list /big/")).stdout;
    await client.deletePrefix("/big/");
    let calls = 0;
    relay.losesReply = (method) => method === "Txn" && ++calls === 4;
    const { restored, skipped } = (await kv(`restore /big/ --revision ${revision} --json`)).json();
    assert.deepEqual([restored, skipped, await now() - revision - 1], [304, 0, 6]);
    assert.ok(calls > 4 && (await kv("list /big/")).stdout === original);
  });

  await t.step("restore writes nothing if the encryption file cannot open a value", async () => {
    const config = (name: string) => {
      const providers = [{ aesgcm: { keys: [{ name, secret: btoa(name.repeat(32)) }] } }];
      const document = { kind: "EncryptionConfiguration", resources: [{ resources: ["secrets"], providers }] };
      return `--encryption-config ${cluster.folder.write(`${name}.json`, JSON.stringify(document))}`;
    };
    await fill(cluster, 200, { prefix: "/registry/configmaps/shop/", valueBytes: 1 });
    await kv(`put /registry/secrets/shop/db ${config("a")}`, 0, undefined, "word");
    const from = `--revision ${await now()}`;
    await client.deletePrefix("/registry/");
    assert.equal((await kv(`get /registry/secrets/shop/db ${from} ${config("a")}`)).stdout, "word");
    await kv(`get /registry/secrets/shop/db ${from} --decode`, 1, /--encryption-config opens it/);
    await kv(
      `restore /registry/ ${from} ${config("b")}`,
      5,
      /cannot open 1 value.*aesgcm key "a".*nothing was written/,
    );
    await kv(`restore /registry/ ${from} --dry-run`, 0, /nothing checked .* 1 encrypted value/);
    assert.deepEqual(await contents("/registry/"), []);
    assert.equal((await kv(`restore /registry/ ${from} ${config("a")} --json`)).json().restored, 201);
  });
});

Deno.test("history and restore work on etcd 3.4, and under lower limits than its defaults", async () => {
  const flags = ["--max-txn-ops=20", "--max-request-bytes=10000"];
  await using cluster = await startCluster({ size: 1, release: await etcdRelease("3.4"), flags });
  using client = new EtcdClient(cluster.endpoints);
  const kv = kvAt(...cluster.quorateFlags);
  const revisions = await Promise.all(Array.from({ length: 50 }, (_, n) => client.put(`/k/${n}`, "x".repeat(1000))));
  const last = Math.max(...revisions);
  await client.deletePrefix("/k/");
  await client.put("/other", "");
  assert.deepEqual(await changesOf(kv, "/k/0"), [`put ${revisions[0]}`, `delete ${last + 1}`]);
  assert.equal((await kv(`restore /k/ --revision ${last} --json`)).json().restored, 50);
  assert.equal((await client.range("/k/")).length, 50);
});

Deno.test("kine gives an old revision, and no history", async () => {
  await using kine = await startKine();
  const kv = kvAt(...kine.quorateFlags);
  const revision = await kine.client.create("/k/a", "old");
  await kine.client.ask("remove", { key: "/k/a", revision });
  assert.equal((await kv(`get /k/a --revision ${revision}`)).stdout, "old");
  assert.equal((await kv(`list /k/ --revision ${revision}`)).stdout, "/k/a\told\n");
  await kv("history /k/a", 5, /kine/);
});
