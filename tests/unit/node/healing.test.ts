import assert from "node:assert/strict";
import { isSignOfDamage, judgeVote } from "../../../lib/node/rules/damage.ts";
import { chooseProgram } from "../../../lib/node/rules/program.ts";
import { defragThresholds, nextCompaction, whyNotCompact, whyNotDefragment } from "../../../lib/node/rules/space.ts";
import { NEW_NODE } from "../../../lib/node/rules/state.ts";

Deno.test("damage is told from what fresh data would meet too", () => {
  const rows = [
    [true, "failed to read WAL, cannot be repaired: walpb: crc mismatch"],
    [true, "tocommit(91) is out of range [lastIndex(40)]. Was the raft log corrupted, truncated, or lost?"],
    [true, "failed to recover v3 backend from snapshot: failed to find database snapshot file"],
    [true, "failed to open database: invalid database"],
    [false, "failed to open database: open /data/member/snap/db: permission denied"],
    [false, "failed to open WAL: fileutil: file already locked"],
    [false, "failed to repair WAL: write 0.wal.broken: no space left on device"],
    [false, "failed to create snapshot directory: mkdir /data/member/snap: file exists"],
    [false, "flag provided but not defined: -x"],
    [false, "discovery failed: listen tcp 10.0.0.1:2380: bind: address already in use"],
    [false, "discovery failed: 3f07 found data inconsistency with peers"],
    [false, "invalid downgrade; server version is lower than determined cluster version"],
    [false, "was ended by SIGKILL"],
  ];
  for (const [damage, words] of rows) assert.equal(isSignOfDamage(`etcd exited with code 1: ${words}`), damage, words);
});

Deno.test("a member is outvoted only by a majority with the leader, on the same revisions", () => {
  const hash = (id, value, more) => ({ id, hash: value, revision: 9, compactRevision: 5, ...more });
  const rows = [
    ["sound", 3, "b", [hash("b", 1)]],
    ["sound", 3, "b", [hash("b", 2), hash("c", 1)]],
    ["outvoted", 3, "b", [hash("b", 2), hash("c", 2)]],
    ["outvoted", 3, "a", [hash("b", 2), hash("c", 2)]],
    ["split", 3, undefined, [hash("b", 2), hash("c", 2)]],
    ["split", 3, "b", [hash("b", 2), hash("c", 3)]],
    ["split", 3, "b", [hash("b", 2), hash("c", 2, { compactRevision: 6 })]],
    ["split", 2, "b", [hash("b", 2)]],
    ["split", 5, "b", [hash("b", 2), hash("c", 2)]],
    ["split", 5, "e", [hash("b", 2), hash("c", 2), hash("d", 2), hash("e", 3)]],
    ["open", 3, "b", [hash("b", 2, { revision: 10 })]],
    ["open", 5, "b", [hash("b", 1)]],
  ];
  for (const [verdict, voters, leaderId, others] of rows) {
    assert.equal(judgeVote({ own: hash("a", 1), others, voters, leaderId }), verdict, JSON.stringify(others));
  }
});

Deno.test("only an etcd that has met the checks runs on the data", () => {
  const state = { ...NEW_NODE, etcdVersion: "3.5.16" };
  const trial = (failure) => ({ state: { ...state, trial: { change: { program: "/etcd" }, failure } } });
  const joining = (version) => ({ state: NEW_NODE, members: [{ id: "a", name: "n1", started: true, version }] });
  const rows = [
    ["installed", "3.5.16", {}],
    ["installed", "3.5.16", { installedFails: true }],
    ["installed", "3.5.37", {}],
    ["kept", "3.5.37", { installedFails: true }],
    ["kept", "3.6.17", {}],
    ["kept", "3.4.23", {}],
    ["kept", undefined, {}],
    ["none", undefined, { keptVersion: undefined }],
    ["none", "3.7.4", { keptVersion: undefined }],
    ["installed", "3.6.17", trial()],
    ["none", "3.7.4", trial()],
    ["kept", "3.6.17", trial({})],
    ["installed", "3.7.4", { state: NEW_NODE }],
    ["kept", "3.6.17", joining("3.5.16")],
    ["none", "3.6.17", { ...joining("3.5.16"), keptVersion: undefined }],
    ["installed", "3.6.17", { ...joining("3.5.37"), keptVersion: undefined }],
    ["none", "3.5.16", joining("3.6.17")],
  ];
  for (const [run, version, more] of rows) {
    const installed = version ? { version } : { problem: "it is gone" };
    const choice = chooseProgram({ state, installed, keptVersion: "3.5.16", installedFails: false, ...more });
    assert.equal(choice.run, run, `${version} ${JSON.stringify(more)}`);
  }
});

Deno.test("a node makes room early, never pauses two voters, and gives up history only where that helps", () => {
  const at = (sizeBytes, due, lastAgoMs = Infinity) =>
    defragThresholds({ due, lastAgoMs, wastedBytes: 7, sizeBytes, quotaBytes: 1000 });
  assert.deepEqual([at(800, false), at(800, true), at(801, false)], [
    undefined,
    { percent: 50, bytes: 7 },
    { percent: 0, bytes: 100 },
  ]);
  assert.equal(at(801, false, 60_000), undefined);
  assert.deepEqual([1, 2, 3].map((voters) => whyNotDefragment(voters, ["3.7.4"]) !== undefined), [false, true, false]);
  assert.match(whyNotDefragment(3, ["3.7.4", "3.4.23"]), /3\.4\.23 can crash/);
  assert.equal(whyNotCompact({ compacts: true, liveBytes: 850, quotaBytes: 1000 }), undefined);
  assert.match(whyNotCompact({ compacts: true, liveBytes: 851, quotaBytes: 1000 }), /live data/);
  assert.match(whyNotCompact({ compacts: false, liveBytes: 1, quotaBytes: 1000 }), /--compact-interval is 0/);
  assert.deepEqual([1, 50, 99, 100].map((oldest) => nextCompaction({ oldest, current: 100 })), [
    51,
    75,
    100,
    undefined,
  ]);
});
