// @plan etcd=3.7 seconds=230 cores=0.45
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { basename } from "node:path";
import { isDeepStrictEqual } from "node:util";
import * as fc from "fast-check";
import { base64 } from "../../rig/client.ts";
import { settableClock } from "../../rig/clock.ts";
import { startCluster } from "../../rig/cluster.ts";
import { mountDisk } from "../../rig/disk.ts";
import {
  accessOf,
  follow,
  gateway,
  journalReaches,
  NotRestored,
  ROOT_PASSWORD,
  segmentsIn,
  startRestored,
  stateOf,
} from "../../rig/journal.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { snapshot, withRestoreTool } from "../../rig/snapshots.ts";
import { until } from "../../rig/wait.ts";

const STEPS = 400;
const SAMPLES = { byRevision: 35, byTime: 15 };
const SHORT_TTL = 2;
const BURST = 200;
const HOURS = 3600;

namespaceTest("every moment of the journal restores to what the cluster had, or is refused", async () => {
  await using cluster = await startCluster({ flags: ["--bcrypt-cost=4"] });
  await using disk = await mountDisk(cluster.folder.file("disk"), 200e6);
  const location = `${disk.path}/backups`;
  const dice = await fc.sample(fc.noBias(fc.nat()), { seed: 16, numRuns: 30 * STEPS });
  const roll = (sides) => dice.pop() % sides;
  const url = () => cluster.members.find(({ running }) => running).clientUrl;
  const call = (path, body) => until(path, () => gateway(url(), path, body));

  // What the cluster has had: its keys after each step, each lease's TTL, and its access from each revision on.
  const [states, times, ttls, accesses] = [[], [], new Map(), []];
  const record = async () => states[states.push(await until("the keys", () => stateOf(url()))) - 1];
  let passwords = {};
  const changeAccess = async (path, body) => {
    const { header } = await gateway(url(), `auth/${path}`, body);
    if (body.password) passwords = { ...passwords, [body.name]: body.password };
    accesses.push({ revision: Number(header.revision), access: await accessOf(url()), passwords });
  };
  await changeAccess("user/add", { name: "root", password: ROOT_PASSWORD });
  for (const name of ["root", "app"]) await changeAccess("role/add", { name });
  await changeAccess("user/grant", { user: "root", role: "root" });
  const toggleAuth = () => changeAccess(accesses.at(-1).access.enabled ? "disable" : "enable", {});
  const changeUsers = () => {
    const [name, password] = [`user${roll(2)}`, `password ${roll(1e9)}`];
    if (!(name in accesses.at(-1).access.users)) return changeAccess("user/add", { name, password });
    return changeAccess(
      ...[
        ["user/delete", { name }],
        ["user/changepw", { name, password }],
        ["user/grant", { user: name, role: "app" }],
        ["role/grant", { name: "app", perm: { permType: "READ", key: key() } }],
      ][roll(4)],
    );
  };

  const key = () => base64(`/${roll(4)}/${roll(30)}`);
  const value = () => base64(`${roll(1e9)} `.repeat([0, 1, 1, 30, 1000][roll(5)]));
  const putLeased = async (key, TTL) => {
    const lease = (await call("lease/grant", { TTL })).ID;
    ttls.set(lease, TTL);
    // A short one may have ended by now.
    await gateway(url(), "kv/put", { key, value: base64("leased"), lease }).catch(() => {});
  };
  const deleteFolder = (name) => ({ key: base64(`/${name}/`), range_end: base64(`/${name}0`) });
  const burstOfLeases = async () => {
    await call("kv/deleterange", deleteFolder("burst"));
    const indexes = Array(BURST).keys();
    const putAll = async () => {
      for (const index of indexes) await putLeased(base64(`/burst/${index}`), 86_400 + index);
    };
    await Promise.all(Array.from({ length: 20 }, putAll));
  };
  const operations = [
    () => call("kv/put", { key: key(), value: value() }),
    () => call("kv/put", { key: key(), value: value() }),
    () => call("kv/deleterange", { key: key() }),
    () => {
      const [folder, other] = [roll(4), 4 + roll(2)];
      const puts = Array.from(
        { length: 1 + roll(8) },
        (_, index) => ({ request_put: { key: base64(`/${other}/${index}`), value: value() } }),
      );
      const some = { key: base64(`/${folder}/1`), range_end: base64(`/${folder}/2`) };
      return call("kv/txn", { success: [{ request_delete_range: some }, ...puts] });
    },
    () => putLeased(key(), roll(2) === 0 ? 900 + roll(900) : SHORT_TTL),
  ];

  const clock = await settableClock(cluster.folder.file("clock"));
  const login = ["--user", "root", "--password-file", cluster.folder.write("password", ROOT_PASSWORD, 0o600)];
  await using followers = new AsyncDisposableStack();
  let [follower, diskIsFull] = [undefined, false];
  const startFollower = async () => {
    const flags = [...login, "--flush-every", "200ms", "--cron", "*/7 * * * * *"];
    await (follower = followers.use(follow(cluster, location, flags, clock))).waitForLog("journalling");
  };
  const stored = (revision) =>
    follower.waitFor(
      `revision ${revision} in a segment`,
      () => segmentsIn(location).some((path) => Number(/\.\d+-(\d+)\./.exec(basename(path))[1]) >= revision),
      { timeoutMs: 90_000 },
    );
  /** The journal times a change by its arrival, so a writer that works must have it first. */
  const recordTime = () =>
    until("a quiet instant", async () => {
      const { revision } = await record();
      if (follower.running && !diskIsFull) await stored(revision);
      const [time, state] = [new Date().toISOString(), await record()];
      return state.revision === revision && times.push({ time, state, access: accesses.at(-1) });
    }, { timeoutMs: 120_000 });
  const stepClock = async (seconds) => {
    const marks = () => readdirSync(`${location}/journal`).filter((name) => name.endsWith(".clock"));
    const before = marks();
    clock.set(seconds);
    await follower.waitFor("a mark of the step", () => marks().some((name) => !before.includes(name)));
  };
  const restoreAll = async (sourceOf) => {
    const { revision } = await record();
    await follower.stop();
    for (const member of cluster.members) await member.stop();
    const source = sourceOf();
    for (const member of cluster.members) {
      await member.wipe();
      const target = ["--data-dir", member.dataDir, "--name", member.name];
      await snapshot(["restore", ...source, ...target], 0, withRestoreTool(cluster));
    }
    for (const member of cluster.members) await member.start({ wait: false });
    await cluster.waitHealthy();
    await startFollower();
    assert.ok((await record()).revision > revision, "a revision never goes back");
    assert.deepEqual(await accessOf(url()), accesses.at(-1).access);
  };
  // A reset too makes a new cluster of one member's own database.
  const ownDatabase = () => {
    Deno.copyFileSync(`${cluster.members[0].dataDir}/member/snap/db`, cluster.folder.file("db"));
    const members = cluster.members.map(({ name, peerUrl }) => `${name}=${peerUrl}`).join();
    return [cluster.folder.file("db"), "--skip-hash-check", "--initial-cluster", members];
  };

  /** The writer looks at the users with each flush. Without this, a fast machine has more steps between two looks. */
  const flushed = async () => stored((await record()).revision);
  const everyHundred = {
    6: flushed,
    8: toggleAuth,
    9: changeUsers,
    10: changeUsers,
    11: changeUsers,
    12: flushed,
    20: () => cluster.members[roll(3)].kill(),
    40: async () => {
      for (const member of cluster.members) if (!member.running) await member.start();
    },
    50: burstOfLeases,
    // In the middle of asking for those TTLs.
    51: () => follower.kill(),
    70: startFollower,
    0: async () => {
      const { revision } = await record();
      await stored(revision);
      await call("kv/compaction", { revision: revision - roll(10) - 1 });
    },
  };
  /** A snapshot may fail for lack of room while the writer still works, and then frees what it had written. */
  const fillDisk = async () => {
    const fill = () => until("a full disk", () => disk.leaveFree(0).then(() => diskIsFull = true));
    const large = { key: key(), value: base64("more than a page ".repeat(5000)) };
    await follower.waitFor("the writer to stop for lack of room", async () => {
      await fill();
      await call("kv/put", large);
      return /the journal is (interrupted|paused).*(no space left|not enough space)/.test(follower.log());
    }, { intervalMs: 500 });
    await fill();
  };
  const once = {
    25: () => stepClock(2 * HOURS),
    45: () => stepClock(0),
    130: () => stepClock(-2 * HOURS),
    145: () => stepClock(0),
    165: changeUsers,
    180: () => restoreAll(() => ["--from", location]),
    // This writer starts with a wrong clock.
    260: () => clock.set(3 * HOURS),
    275: () => stepClock(0),
    285: () => restoreAll(ownDatabase),
    375: fillDisk,
    390: () => disk.leaveFree(100e6).then(() => diskIsFull = false),
  };
  await startFollower();
  for (let step = 1; step <= STEPS; step++) {
    await operations[roll(operations.length)]();
    await record();
    if (step % 16 === 0) await recordTime();
    await everyHundred[step % 100]?.();
    await once[step]?.();
  }
  const last = await record();
  await follower.stop();
  const spans = await journalReaches(location, last.revision, follower);
  assert.equal(spans.length, 3, "only the restores have broken the chain");
  for (const { clusterId } of spans) await snapshot(["verify", "--from", location, "--cluster-id", clusterId]);

  const refusals = [];
  const check = async ({ flags, state, candidates }) => {
    await using restored = await startRestored(cluster, ["--from", location, ...flags]).catch((error) => {
      const problem = error instanceof NotRestored && error.result.json().error.problem;
      if (problem !== "users" && !(problem === "away" && flags[0] === "--at")) throw error;
      refusals.push(`${flags.join(" ")}: ${problem}`);
    }) ?? undefined;
    if (!restored) return;
    const { snapshot: { revision }, guessedLeases } = restored.result.json();
    assert.deepEqual(await stateOf(restored.url, revision), state, flags.join(" "));

    const access = await accessOf(restored.url);
    const logsIn = (name, password) =>
      gateway(restored.url, "auth/authenticate", { name, password }).then(() => true, () => false);
    const fits = await Promise.all(candidates.map(async (each) =>
      isDeepStrictEqual(each.access, access) &&
      (await Promise.all(Object.keys(access.users).map((name) => logsIn(name, each.passwords[name]))))
        .every((accepted) => accepted === access.enabled)
    ));
    assert.ok(fits.includes(true), `${flags.join(" ")}: ${JSON.stringify([access, candidates])}`);

    assert.deepEqual([guessedLeases.unknown, guessedLeases.ended.filter((id) => ttls.get(id) > SHORT_TTL)], [[], []]);
    // The writer has a lease of its own, which is not among ours.
    for (const { lease } of state.kvs.filter(({ lease }) => ttls.has(lease) && !guessedLeases.ended.includes(lease))) {
      // Only a short one can have run out since the restored etcd started.
      const { grantedTTL = SHORT_TTL } = await gateway(restored.url, "lease/timetolive", { ID: lease });
      assert.equal(Number(grantedTTL), ttls.get(lease), `${flags.join(" ")}: the lease ${lease}`);
    }

    // etcd must be able to work on the pages that we wrote.
    await gateway(restored.url, "kv/deleterange", { key: base64("/"), range_end: base64("0") });
    const { header } = await gateway(restored.url, "kv/put", { key: base64("key") });
    await gateway(restored.url, "kv/compaction", { revision: header.revision, physical: true });
  };
  const draw = (all, count) => Array.from({ length: count }, () => all.splice(roll(all.length), 1)[0]);
  const chosen = [
    // Users change without a revision, so one revision may have had several sets of them.
    ...draw(states, SAMPLES.byRevision).map((state) => ({
      flags: ["--revision", `${state.revision}`],
      state,
      candidates: accesses.filter(({ revision }, index) =>
        revision <= state.revision && !(accesses[index + 1]?.revision < state.revision)
      ),
    })),
    ...draw(times, SAMPLES.byTime).map(({ time, state, access }) => (
      { flags: ["--at", time], state, candidates: [access] }
    )),
  ];
  for (let next = 0; next < chosen.length; next += 2) await Promise.all(chosen.slice(next, next + 2).map(check));
  console.log(`refused ${refusals.length} of ${chosen.length}: ${refusals.join(", ")}`);
  assert.ok(refusals.length < chosen.length / 3, "most moments can be had");
});
