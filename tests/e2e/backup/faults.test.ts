// @plan etcd=3.7 seconds=29 cores=0.35
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { fill } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { run } from "../../rig/process.ts";
import { quorateBinary, spawnQuorate } from "../../rig/quorate.ts";
import { fingerprint, Gates, snapshot } from "../../rig/snapshots.ts";
import { tempFolder } from "../../rig/temp.ts";

Deno.test("a save that is disturbed leaves the older snapshots, and nothing that looks like a new one", async (t) => {
  await using cluster = await startCluster({ start: false, noFsync: true });
  using gates = new Gates(cluster.members);
  using folder = tempFolder();
  await cluster.start();
  await fill(cluster, 8_000_000);
  const args = ["save", folder.path, "--endpoints", cluster.members.map(Gates.urlOf).join(",")];
  await snapshot(args);
  let older = fingerprint(folder.path);

  const caughtMidStream = async (...flags: string[]) => {
    [gates.next, gates.held] = ["hold", undefined];
    const child = spawnQuorate(["snapshot", ...args, "--json", ...flags]);
    const parts = () => readdirSync(folder.path).filter((name) => name.endsWith(".part"));
    await child.waitFor(
      "a held stream",
      () => gates.held && parts().some((name) => Deno.statSync(folder.file(name)).size > 0),
    );
    return child;
  };
  const assertOneMore = async ({ name, place }: { name: string; place: string }) => {
    await snapshot(["verify", place]);
    const now = fingerprint(folder.path);
    assert.deepEqual(now, { ...older, [name]: now[name], [`.${name}.json`]: now[`.${name}.json`] });
    older = now;
  };

  await t.step("SIGTERM", async () => {
    await using child = await caughtMidStream("--keep", "1");
    assert.equal((await child.stop()).code, 143);
    assert.deepEqual(fingerprint(folder.path), older);
  });

  await t.step("SIGKILL leaves a hidden file, which the next save clears, but not while its save lives", async () => {
    await using child = await caughtMidStream("--keep", "1");
    child.freeze();
    const { name, place } = (await snapshot(args)).json();
    await child.kill();
    const now = fingerprint(folder.path);
    assert.equal(Object.keys(now).filter((file) => /^\.quorate-.*\.part$/.test(file)).length, 1);
    assert.deepEqual(
      (await snapshot(["list", folder.path])).json().snapshots.map((s: { place: string }) => s.place === place),
      [true, false],
    );
    older = { ...older, [name]: now[name], [`.${name}.json`]: now[`.${name}.json`] };
    await assertOneMore((await snapshot(args)).json());
  });

  await t.step("a byte flipped on the way is caught", async () => {
    gates.next = "flip";
    const result = await snapshot(args);
    assert.match(result.stderr, /does not match its SHA-256.*starting again/);
    await assertOneMore(result.json());
  });

  await t.step("a member killed mid-stream is replaced by another", async () => {
    await using child = await caughtMidStream();
    await gates.held!.kill();
    const result = await child.exit;
    assert.equal(result.code, 0, result.stderr);
    assert.notEqual(result.json().memberId, gates.held!.id);
    await assertOneMore(result.json());
  });

  await t.step("without quorum only --allow-stale saves, and it prunes nothing", async () => {
    await (await cluster.leader()).kill();
    assert.match((await snapshot([...args, "--keep", "1"], 4)).stderr, /no quorum.*give --allow-stale/);
    const saved = (await snapshot([...args, "--keep", "1", "--allow-stale"])).json();
    assert.equal(saved.stale, true);
    await assertOneMore(saved);
  });
});

namespaceTest("a full disk fails the save, and loses nothing", async () => {
  await using cluster = await startCluster({ size: 1, noFsync: true });
  using disk = tempFolder();
  await fill(cluster, 3_000_000, { valueBytes: 1000 });
  const script = `set -e; disk=$1; shift; mount -t tmpfs -o size=64m full "$disk"
    "$@" >&2; before=$(cd "$disk"; sha256sum .[!.]* *)
    size=$(cat "$disk"/* | wc -c)
    mount -o remount,size=$((size * 23 / 10)) "$disk"; "$@" --compress || echo "exit $?"
    mount -o remount,size=$((size * 15 / 10)) "$disk"; "$@" || echo "exit $?"
    [ "$before" = "$(cd "$disk"; sha256sum .[!.]* *)" ] && echo untouched`;
  const save = [
    quorateBinary(),
    "snapshot",
    "save",
    disk.path,
    "--keep",
    "1",
    "--preset",
    "none",
    ...cluster.quorateFlags,
  ];
  const { stdout, stderr } = await run("unshare", ["--mount", "sh", "-c", script, "sh", disk.path, ...save]);
  assert.equal(stdout, "exit 1\nexit 1\nuntouched\n", stderr);
  assert.match(stderr, /no space left on device; free some space/);
  assert.match(stderr, /not enough space: it needs/);
});
