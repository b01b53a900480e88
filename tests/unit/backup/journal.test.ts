import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import * as fc from "fast-check";
import { BoltReader } from "../../../lib/backup/format/bolt.ts";
import { writeBolt } from "../../../lib/backup/format/bolt-writer.ts";
import { revisionKey } from "../../../lib/backup/format/keys.ts";
import { Damage } from "../../../lib/backup/format/source.ts";
import { chainsOf, spansOf } from "../../../lib/backup/journal/chain.ts";
import { chooseStretch } from "../../../lib/backup/journal/moment.ts";
import {
  changeFrame,
  leaseFrame,
  parseSegmentName,
  readSegment,
  SEGMENT_HEAD,
  segmentName,
  timeFrame,
} from "../../../lib/backup/journal/segment.ts";
import { unneeded } from "../../../lib/backup/journal/upkeep.ts";
import { parseTimeMs } from "../../../lib/core/units.ts";
import { holds, mutationsOf, unlessRefused } from "../../rig/fuzz.ts";

const { signal } = new AbortController();
const holdsLater = (input, property, numRuns) => fc.assert(fc.asyncProperty(input, property), { seed: 16, numRuns });
const sourceOf = (bytes, chunkBytes = 4096) => ({
  size: bytes.length,
  chunkBytes,
  readInto: (target, offset) => Promise.resolve(void bytes.copy(target, 0, offset)),
});
const edits = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { minLength: 1, maxLength: 4 });
const onlyDamage = (error) => assert.ok(error instanceof Damage, error.stack);

async function boltOf(buckets) {
  const parts = [];
  const target = {
    size: 0,
    append: (bytes) => void (parts.push(Buffer.from(bytes)), target.size += bytes.length),
    overwrite: (_, bytes) => void (parts[0] = bytes),
  };
  await writeBolt(target, new Map(Object.entries(buckets).map(([name, entries]) => [name, [entries]])));
  return Buffer.concat(parts);
}

async function readAll(bytes) {
  const reader = await BoltReader.open(sourceOf(bytes));
  const read = async (name) =>
    (await Array.fromAsync(reader.leaves(name))).flat().map(({ key, value }) => ({ key, value }));
  return Object.fromEntries(
    await Promise.all([...reader.buckets.keys()].map(async (name) => [name, await read(name)])),
  );
}

const entriesOf = (sizes) =>
  sizes.map(([keyBytes, valueBytes], index) => ({
    key: Buffer.concat([revisionKey(index, 0, false), Buffer.alloc(keyBytes, index)]),
    value: Buffer.alloc(valueBytes, index),
  }));

Deno.test("a search finds the last entry that matches, whole, among pages of any size", async () => {
  const sizes = fc.array(fc.tuple(fc.constant(0), fc.constantFrom(0, 10, 2000, 9000, 70_000)), {
    maxLength: 40,
    size: "max",
  });
  await holdsLater(fc.tuple(sizes, fc.constantFrom(10, 9000, 70_000)), async ([all, wanted]) => {
    const entries = entriesOf(all);
    const reader = await BoltReader.open(sourceOf(await boltOf({ key: entries })));
    const matches = ({ value }) => value.length === wanted;
    const found = await reader.findLast("key", matches);
    assert.deepEqual(found && { key: found.key, value: found.value }, entries.findLast(matches));
  }, 40);
});

Deno.test("what the bolt writer writes is read back, and no branch has one child", async () => {
  const sizes = fc.array(fc.tuple(fc.constantFrom(0, 0, 900, 5000), fc.constantFrom(0, 10, 2000, 9000)), {
    maxLength: 120,
    size: "max",
  });
  await holdsLater(fc.tuple(sizes, sizes), async ([first, second]) => {
    const buckets = { a: entriesOf(first), key: entriesOf(second) };
    const bytes = await boltOf(buckets);
    assert.deepEqual(await readAll(bytes), buckets);
    for (let at = 0; at < bytes.length; at += 4096 * (1 + bytes.readUInt32LE(at + 12))) {
      assert.equal(bytes.readUInt32LE(at), at / 4096);
      assert.ok(bytes.readUInt16LE(at + 8) !== 1 || bytes.readUInt16LE(at + 10) > 1);
    }
  }, 40);
});

Deno.test("the bolt reader ends, with an answer or as damage, whatever a page's head says", async () => {
  const sound = await boltOf({ key: entriesOf(Array(40).fill([900, 300])), meta: entriesOf([[0, 5]]) });
  let damaged = 0;
  await holdsLater(edits, async (changes) => {
    const bytes = Buffer.from(sound);
    for (const [place, byte] of changes) bytes[place % (sound.length / 4096) * 4096 + (place >> 8) % 48] = byte;
    await readAll(bytes).catch((error) => (damaged++, onlyDamage(error)));
  }, 500);
  assert.ok(damaged > 0);
});

const change = (revision, sub = 0, deleted = false) =>
  changeFrame({ key: revisionKey(revision, sub, deleted), value: Buffer.from("\n\x01k") });
const FRAMES = [timeFrame(1000), change(5), change(5, 1, true), timeFrame(2000), change(6), leaseFrame("-7", 30)];
const segmentFor = (bytes, more = {}) => ({
  after: 4,
  last: 6,
  hash: createHash("sha256").update(bytes).digest("hex").slice(0, 32),
  ...more,
});
const framesOf = async (bytes, segment, chunkBytes) =>
  (await Array.fromAsync(readSegment(sourceOf(bytes, chunkBytes), segment, { signal }))).flat();

Deno.test("a segment reads the same in chunks of any size, and any change to it shows", async () => {
  const sound = Buffer.concat([SEGMENT_HEAD, ...FRAMES]);
  for (let size = 1; size <= sound.length; size++) {
    assert.deepEqual(await framesOf(sound, segmentFor(sound), size), FRAMES);
  }
  await holdsLater(fc.tuple(edits, fc.nat(8), fc.integer({ min: 1, max: 200 })), async ([changes, cut, size]) => {
    const bytes = Buffer.from(sound.subarray(0, sound.length - cut));
    for (const [place, byte] of changes) bytes[place % bytes.length] = byte;
    if (!bytes.equals(sound)) await assert.rejects(framesOf(bytes, segmentFor(sound), size), Damage);
    // With a hash that fits, only the parser stands in the way.
    await framesOf(bytes, segmentFor(bytes), size).catch(onlyDamage);
  }, 1000);
  const holed = Buffer.concat([SEGMENT_HEAD, change(6)]);
  await assert.rejects(framesOf(holed, segmentFor(holed)), Damage);
  const newer = Buffer.from("quorate journal 2\n");
  await assert.rejects(framesOf(newer, segmentFor(newer)), /needs a newer quorate/);
});

/** Revision N comes at N minutes. "5" is a base snapshot, and "5-9" a segment. */
function chainFrom(words, id = "c1-1") {
  const [bases, segments] = [[], []];
  for (const word of words.split(" ")) {
    const [after, last] = word.split("-").map(Number);
    const hash = "0".repeat(32);
    if (last === undefined) {
      bases.push({ name: `${id} ${word}`, createdMs: after * 60_000, record: { base: id, revision: after } });
    } else {segments.push(
        parseSegmentName(segmentName({ chain: id, after, last, untilMs: last * 60_000, mark: "0", hash })),
      );}
  }
  return chainsOf(bases, segments, [], Date.now())[0];
}

Deno.test("a moment is found, or refused with the nearest", () => {
  const [whole, later, holed] = [chainFrom("5 3-9 7-12 9-10"), chainFrom("20 20-30", "c1-2"), chainFrom("5 5-9 12-15")];
  const cases = [
    [[whole], {}, 12],
    [[whole], { revision: 4 }, /does not have revision 4;/],
    [[whole], { at: 60_000 }, /nothing as old/],
    [[whole], { at: 12 * 60_000 + 2000 }, 12],
    [[whole], { at: 12 * 60_000 + 2001 }, /ends before .*--revision 12,/],
    [[whole, later], {}, 30],
    [[whole, later], { at: 8 * 60_000 }, 12],
    [[whole, later], { at: 15 * 60_000 }, /has a gap .*--revision 12,/],
    [[whole, later], { chain: "c1-1" }, 12],
    [[whole, chainFrom("8 8-30", "c1-2")], { revision: 9 }, /give --chain/],
    [[whole, chainFrom("20 20-30", "c2-2")], {}, /give --cluster-id/],
    [[whole, chainFrom("20 20-30", "c2-2")], { clusterId: "c1" }, 12],
    [[holed], {}, /revisions 10 to 12 are missing.*--revision 9,/],
    [[holed], { revision: 11 }, /are missing/],
    [[holed], { revision: 9 }, 9],
    [[chainFrom("5 5-9 12-15 13")], {}, 15],
    [[], {}, /holds no backup/],
  ];
  for (const [chains, wish, expected] of cases) {
    const choose = () => chooseStretch(chains, [], wish, "there").toRevision;
    if (expected instanceof RegExp) assert.throws(choose, expected);
    else assert.equal(choose(), expected, JSON.stringify(wish));
  }
  const wiped = [{ createdMs: 99 * 60_000, record: { clusterId: "c1", revision: 2 } }];
  assert.throws(() => chooseStretch([whole], wiped, {}, "there"), /may have been wiped/);

  const ahead = [{ createdMs: (6 + 120) * 60_000, record: { clusterId: "c1", revision: 6 } }];
  const marks = [0, 120 * 60_000, 0].map((shiftMs, steps) => ({ chain: "c1-1", sinceMs: 1, steps, shiftMs }));
  const [stepped] = chainsOf(whole.bases, whole.segments, marks, Date.now());
  assert.equal(chooseStretch([stepped], ahead, {}, "there").toRevision, 12, "it was saved while the clock was ahead");
  assert.throws(() => chooseStretch([whole], ahead, {}, "there"), /may have been wiped/);
  const [during, before] = [{ nowMs: 20 * 60_000 }, { nowMs: 0 }];
  assert.equal(chooseStretch([whole], ahead, during, "there").toRevision, 12, "another node's clock was ahead");
  assert.throws(() => chooseStretch([whole], ahead, before, "there"), /may have been wiped/, "ours is behind");
});

Deno.test("retention leaves every moment after a kept snapshot", async () => {
  const words = fc.array(
    fc.oneof(fc.nat(40).map(String), fc.tuple(fc.nat(40), fc.nat(8)).map(([a, b]) => `${a}-${a + b}`)),
    { minLength: 1, size: "max", maxLength: 30 },
  );
  let dropped = 0;
  await holds(fc.tuple(words, fc.integer({ min: 1, max: 3 })), ([all, keep]) => {
    const chain = chainFrom([...new Set(all)].join(" "));
    const kept = chain.bases.slice(-keep);
    const doomed = unneeded([chain], kept);
    dropped += doomed.segments.length;
    const left = chain.segments.filter((segment) => !doomed.segments.includes(segment));
    const reach = (segments) => kept.map((base) => spansOf({ ...chain, bases: [base], segments })[0].toRevision);
    assert.deepEqual(reach(left), reach(chain.segments));
    assert.equal(doomed.bases.length, chain.bases.length - kept.length);
  });
  assert.ok(dropped > 0);
});

Deno.test("a time has a zone, or is a duration ago", async () => {
  const noon = Date.UTC(2026, 0, 1, 12);
  for (const text of ["2026-01-01T12:00:00Z", " 2026-01-01 13:00:00+01:00\r", "2026-01-01t12:00:00.000z", "1h30m"]) {
    assert.equal(parseTimeMs(text, noon + 90 * 60_000), noon, text);
  }
  for (const text of ["2026-01-01T12:00:00", "2026-02-30T12:00:00Z", "10", "yesterday", ""]) {
    assert.throws(() => parseTimeMs(text, noon), /is not a/);
  }
  await holds(
    mutationsOf(["2026-01-01T12:00:00Z", "10m"]),
    (text) => Number.isFinite(unlessRefused(() => parseTimeMs(text, noon)) ?? 0),
  );
});
