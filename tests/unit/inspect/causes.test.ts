import assert from "node:assert/strict";
import { parseMetricsPage } from "../../../lib/etcd/metrics-page.ts";
import { suspectDisks } from "../../../lib/inspect/causes/disk.ts";
import { suspectGrowth } from "../../../lib/inspect/causes/growth.ts";
import { suspectLeader } from "../../../lib/inspect/causes/leader.ts";
import { suspectNetwork } from "../../../lib/inspect/causes/network.ts";
import { CAUSES, judgeCause } from "../../../lib/inspect/causes/watch.ts";
import { sampleIn, vitalsBetween } from "../../../lib/inspect/vitals.ts";

const IDS = ["a", "b", "c"];
const NOW_MS = 1e12;
const DAY = 86_400;

function histogram(name: string, timesMs: number[], firstMs: number, label = ""): string {
  const bounds = Array.from({ length: 16 }, (_, index) => firstMs * 2 ** index);
  return [
    ...bounds.map((le) => `${name}_bucket{${label}le="${le / 1000}"} ${timesMs.filter((ms) => ms <= le).length}`),
    `${name}_sum{${label}} ${timesMs.reduce((sum, ms) => sum + ms, 0) / 1000}`,
    `${name}_count{${label}} ${timesMs.length}`,
  ].join("\n");
}

/** A sound member after so many seconds of the watch. "a" leads. */
function sample(id: string, second: number, changes = {}) {
  const { syncs, roundTrips, lost, leaders, uptime, inUse } = {
    syncs: Array(second + 1).fill(2),
    roundTrips: {},
    lost: [] as string[],
    leaders: 1,
    uptime: DAY,
    inUse: 1e6,
    ...changes,
  };
  const peers = IDS.filter((peer) => peer !== id);
  const text = [
    `process_start_time_seconds ${NOW_MS / 1000 - uptime}`,
    `etcd_server_is_leader ${+(id === "a")}`,
    `etcd_server_leader_changes_seen_total ${leaders}`,
    `etcd_mvcc_db_total_size_in_use_in_bytes ${inUse}`,
    histogram("etcd_disk_wal_fsync_duration_seconds", syncs, 1),
    ...peers.flatMap((peer) => [
      `etcd_network_active_peers{Local="${id}",Remote="${peer}"} ${+!lost.includes(peer)}`,
      `etcd_network_peer_received_bytes_total{From="${peer}"} ${id === "a" || peer === "a" ? second : 0}`,
      histogram("etcd_network_peer_round_trip_time_seconds", roundTrips[peer] ?? [1, 1], 0.1, `To="${peer}",`),
    ]),
  ];
  return sampleIn(parseMetricsPage(text.join("\n")), peers, 1000 * second);
}

function evidence(change: (id: string, second: number) => object | undefined, waitMs = (_id, _second) => 1) {
  const members = IDS.map((id) => ({ id, name: `m${id}`, up: true, client: {} }));
  const rounds = Array.from({ length: 8 }, (_, second) => ({
    samples: new Map(IDS.map((id) => [id, sample(id, second, change(id, second))])),
    quorumWaitsMs: new Map(IDS.map((id) => [id, waitMs(id, second)])),
  }));
  return { view: { members, leaderId: "a" }, rounds, quotas: new Map(IDS.map((id) => [id, 1e9])), nowMs: NOW_MS };
}

const named = ({ findings }) => findings.map(({ memberId }) => memberId);
const sound = () => undefined;

Deno.test("a sound cluster raises no suspicion, so the watch ends at once", () => {
  for (const suspect of [suspectDisks, suspectNetwork, suspectLeader, suspectGrowth]) {
    const { findings, unsure, needsLonger } = suspect(evidence(sound));
    assert.deepEqual([findings, !!unsure, !!needsLonger], [[], false, false], suspect.name);
  }
});

Deno.test("a disk is slow by most of its recent syncs, not by one stall or by its past", () => {
  const on = (before: number[], during: number[]) =>
    named(suspectDisks(evidence((id, s) => id === "b" ? { syncs: [...before, ...during.slice(0, s)] } : undefined)));
  assert.deepEqual(on(Array(999).fill(2), Array(7).fill(110)), ["b"]);
  assert.deepEqual(on([2], [2, 2, 4000, 2, 2, 2, 2]), []);
  assert.deepEqual(on(Array(999).fill(300), Array(7).fill(2)), []);
});

Deno.test("a link is cut or slow only when both ends say so", () => {
  const on = (changes) => suspectNetwork(evidence((id) => changes[id])).findings.map(({ message }) => message).join();
  assert.equal(on({ b: { lost: ["c"] } }), "");
  assert.match(on({ b: { lost: ["c"] }, c: { lost: ["b"] } }), /^the link between mb \(b\) and mc \(c\) is cut/);
  const oneEnd = evidence((id, s) => id === "a" ? { roundTrips: { b: Array(4 + s).fill(150) } } : undefined);
  assert.deepEqual(named(suspectNetwork(oneEnd)), []);
});

Deno.test("old round trips are at most a warning, and no figure", () => {
  const old = Array(4).fill(150);
  const on = (fresh: number[]) =>
    suspectNetwork(evidence((id, second) => {
      const times = second < 3 ? old : [...old, ...fresh];
      return { a: { roundTrips: { b: times } }, b: { roundTrips: { a: times } } }[id];
    }));
  assert.deepEqual(named(on([])), []);
  assert.match(on([]).warnings.join(), /^the link between ma .* mb .* has been slow, at 150ms/);
  assert.deepEqual([named(on([1, 1])), on([1, 1]).warnings], [[], []]);
  assert.match(on([300, 300]).findings[0].message, /ma .* mb .* is slow: .*300ms/);

  const after = (b: number[]) =>
    vitalsBetween(sample("a", 0, { roundTrips: { b: old } }), sample("a", 1, { roundTrips: { b } })).peerRoundTripMs;
  assert.deepEqual([after(old), Math.round(after([...old, 2, 2]))], [undefined, 2]);
});

Deno.test("a follower's link is slow if each of its reads waits, and the leader's do not", () => {
  assert.deepEqual(named(suspectNetwork(evidence(sound, (id) => id === "c" ? 200 : 2))), ["c"]);
  assert.deepEqual(named(suspectNetwork(evidence(sound, (id, s) => id === "c" && s !== 3 ? 900 : 2))), []);
  assert.deepEqual(named(suspectNetwork(evidence(sound, () => 300))), []);
});

Deno.test("a leader keeps changing only if the changes are surely recent", () => {
  assert.deepEqual(named(suspectLeader(evidence((_, s) => ({ leaders: 1 + (s >> 1) })))), ["a"]);
  assert.deepEqual(named(suspectLeader(evidence(() => ({ leaders: 7, uptime: 300 })))), ["a"]);
  assert.deepEqual(named(suspectLeader(evidence((_, s) => ({ leaders: s < 3 ? 5 : 6, uptime: 300 })))), []);
  const earlier = suspectLeader(evidence(() => ({ leaders: 100 })));
  assert.deepEqual([named(earlier), earlier.warnings.length], [[], 1]);
});

Deno.test("growth counts if it lasts, and would fill the quota soon", () => {
  const on = (inUse) => named(suspectGrowth(evidence((_, second) => ({ inUse: inUse(second) }))));
  assert.equal(on((second) => 5e6 * second).length, 1);
  assert.deepEqual(on((second) => 1e6 * second), []);
  assert.deepEqual(on((second) => second < 2 ? 0 : 5e8), []);
});

Deno.test("counters that a restart has reset give no negative figures", () => {
  const before = sample("a", 0, { syncs: Array(50).fill(500), leaders: 9 });
  const { syncMs, leaderChanges, growthBytesPerSecond } = vitalsBetween(before, sample("a", 1, { uptime: 1 }));
  assert.deepEqual([syncMs, leaderChanges, growthBytesPerSecond], [2, 0, undefined]);
});

Deno.test("changes that only a minority has seen are those members losing the leader", () => {
  const past = suspectLeader(evidence((id) => ({ leaders: id === "b" ? 8 : 1, uptime: 300 })));
  assert.deepEqual([named(past), past.skipped], [[], false]);
  assert.match(past.warnings.join(), /^mb \(b\) lost the leader 7 times in the 5m since it started; look at its links/);
  const live = suspectLeader(evidence((id, s) => ({ leaders: id === "b" ? 1 + s : 1 })));
  assert.deepEqual(named(live), []);
  assert.match(live.warnings.join(), /^mb \(b\) lost the leader 7 times in the last 7s/);
  const most = suspectLeader(evidence((id) => ({ leaders: { a: 7, b: 20, c: 1 }[id], uptime: 300 })));
  assert.match(most.findings[0].message, /^the leader keeps changing: 6 times/);
});

Deno.test("one voter's metrics cannot tell who changed", () => {
  const seen = evidence(() => ({ leaders: 8, uptime: 300 }));
  for (const { samples } of seen.rounds) for (const id of ["a", "c"]) samples.delete(id);
  const { findings, skipped, warnings } = suspectLeader(seen);
  assert.deepEqual([findings, skipped], [[], true]);
  assert.match(warnings.join(), /too few voters give metrics/);
});

Deno.test("with no leader, a check that has nothing to go by is skipped, and a finding stands", () => {
  const skipped = (seen) => CAUSES.filter((cause) => judgeCause(cause, seen).skipped);
  const leaderless = (change) => {
    const seen = evidence(change);
    for (const { samples } of seen.rounds) samples.get("a").leads = false;
    return { ...seen, view: { members: seen.view.members, quorum: false } };
  };
  assert.deepEqual(skipped(evidence(sound)), []);
  assert.deepEqual(skipped(leaderless(sound)), ["network", "leader"]);
  assert.deepEqual(skipped(leaderless(() => ({ syncs: [2] }))), ["disk", "network", "leader"]);
  assert.deepEqual(skipped(leaderless(() => ({ lost: IDS }))), ["leader"]);
});
