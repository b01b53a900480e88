// @plan etcd=3.7,3.4 seconds=26 cores=0.4
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { base64, fill } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { follow, gateway, ROOT_PASSWORD } from "../../rig/journal.ts";
import { mustRun } from "../../rig/process.ts";
import { spawnQuorate } from "../../rig/quorate.ts";
import { fingerprint, flipByte, snapshot, withRestoreTool } from "../../rig/snapshots.ts";
import { until } from "../../rig/wait.ts";

/** The processes that work in that folder, or did until it was deleted. */
function processesIn(folder) {
  return readdirSync("/proc").filter((pid) => {
    try {
      return /^\d+$/.test(pid) && Deno.readLinkSync(`/proc/${pid}/cwd`).startsWith(folder);
    } catch {
      return false;
    }
  });
}

Deno.test("a drill restores into a private etcd, compares it, and leaves nothing", async (t) => {
  await using cluster = await startCluster({ size: 1, noFsync: true, flags: ["--bcrypt-cost=4"] });
  const { folder, members: [member] } = cluster;
  const [location, temp] = [folder.file("backups"), folder.file("temp")];
  Deno.mkdirSync(temp);
  const call = (path, body) => gateway(member.clientUrl, path, body);
  const put = async (key, value, lease) =>
    Number((await call("kv/put", { key: base64(key), value: base64(value), lease })).header.revision);
  const filled = await fill(cluster, 2_000_000, { valueBytes: 1000 });
  await put("leased", "value", (await call("lease/grant", { TTL: 5000 })).ID);
  await put("precious", "as-it-was-written");
  await cluster.enableAuth(ROOT_PASSWORD);
  const env = {
    ...withRestoreTool(cluster).env,
    TMPDIR: temp,
    QUORATE_ENDPOINTS: member.clientUrl,
    QUORATE_USER: "root",
    QUORATE_PASSWORD_FILE: folder.write("password", ROOT_PASSWORD, 0o600),
  };
  const saved = (await snapshot(["save", location], 0, { env })).json();
  const words = (...source) => ["drill", ...source, "--etcd", cluster.release.etcd];
  const drill = async (code, ...source) => {
    const result = await snapshot(words(...source), code, { env });
    assert.deepEqual([readdirSync(temp), processesIn(temp)], [[], []]);
    return result;
  };

  await t.step("a snapshot has the keys, leases and users that the cluster had", async () => {
    await put("precious", "changed since");
    const before = fingerprint(location);
    const { seconds, time: _, ...found } = (await drill(0, "--latest", location)).json();
    const expected = { compared: true, leasesCompared: 1, usersCompared: true, ca: "none" };
    assert.deepEqual(found, { keys: filled + 2, revision: saved.revision, tokenId: null, ...expected });
    assert.ok(seconds > 0);
    assert.deepEqual(fingerprint(location), before);
  });

  await t.step("its etcd has no port, and ends with a drill that is killed", async () => {
    await using child = spawnQuorate(["snapshot", ...words(saved.place)], { env });
    // The drill then waits for the live cluster.
    member.freeze();
    const sockets = await child.waitFor("its etcd", () => {
      const pids = processesIn(temp);
      const links = pids.flatMap((pid) =>
        readdirSync(`/proc/${pid}/fd`).map((fd) => Deno.readLinkSync(`/proc/${pid}/fd/${fd}`))
      );
      const inodes = links.flatMap((link) => /^socket:\[(\d+)/.exec(link)?.[1] ?? []);
      const unix = readFileSync("/proc/net/unix", "utf8");
      return inodes.some((inode) => unix.includes(`${inode} client:0`)) && inodes;
    });
    const tcp = ["tcp", "tcp6"].map((name) => readFileSync(`/proc/net/${name}`, "utf8")).join();
    assert.deepEqual(sockets.filter((inode) => tcp.includes(` ${inode} `)), []);
    await child.kill();
    member.thaw();
    await until("nothing to be left", () => readdirSync(temp).length + processesIn(temp).length === 0);
  });

  await t.step("so does the journal's newest moment, with a user that its snapshot lacks", async () => {
    await using follower = follow(cluster, location, [], { env });
    await follower.waitForLog("journalling");
    await call("auth/user/add", { name: "newcomer", password: "secret" });
    const revision = await put("leased too", "value", (await call("lease/grant", { TTL: 7000 })).ID);
    await follower.stop();
    const found = (await drill(0, "--from", location)).json();
    assert.deepEqual([found.revision, found.leasesCompared, found.usersCompared], [revision, 2, true]);
    assert.equal((await drill(0, saved.place)).json().usersCompared, false);
  });

  await t.step("a damaged backup fails it, and so does one that differs from the cluster", async () => {
    await mustRun("cp", [saved.place, folder.file("damaged.db")]);
    flipByte(folder.file("damaged.db"), 100_000);
    await drill(2, folder.file("damaged.db"));
    await member.stop();
    const db = `${member.dataDir}/member/snap/db`;
    Deno.writeFileSync(
      db,
      Uint8Array.fromBase64(btoa(readFileSync(db, "latin1").replaceAll("as-it-was", "as-it-WAS"))),
    );
    await member.start();
    const { error } = (await drill(1, saved.place)).json();
    assert.deepEqual([error.problem, /the key "precious" differs/.test(error.message)], ["differs", true]);
  });

  await t.step("it says when the cluster has no such revision, or is gone", async () => {
    await call("kv/compaction", { revision: await put("key", "value") });
    const compacted = await drill(0, saved.place);
    assert.match(compacted.stderr, /nothing is compared, since the cluster does not have revision/);
    await member.kill();
    for (const { keys, compared } of [compacted.json(), (await drill(0, saved.place)).json()]) {
      assert.deepEqual([keys, compared], [filled + 2, false]);
    }
  });
});
