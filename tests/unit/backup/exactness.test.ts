import assert from "node:assert/strict";
import * as fc from "fast-check";
import { lastRevisionWithUsers, usersAt } from "../../../lib/backup/journal/users-rule.ts";
import { bumpLeadingTo, chooseBump, USUAL_BUMP } from "../../../lib/backup/restore/bump.ts";
import { chooseWhatGivesWay } from "../../../lib/backup/save/give-way-rule.ts";
import { holds } from "../../rig/fuzz.ts";

const BASE = { revision: 1, version: 2, timeMs: -Infinity };

/** One event each millisecond: p is a put, u a change of users, and l a look. Gives the looks, and each instant. */
function play(events) {
  let { revision, version } = BASE;
  const instants = [...events].map((event, timeMs) => (
    { revision: revision += event === "p", version: version += event === "u", timeMs }
  ));
  return { instants, looks: instants.filter(({ timeMs }) => events[timeMs] === "l") };
}

const histories = fc.array(fc.constantFrom(..."pppullll"), { maxLength: 30, size: "max" }).map((all) => all.join(""));

Deno.test("the users of a moment are known only between looks that agree", () => {
  const cases = [
    ["lplpl", 1, "known"],
    ["lpupl", 1, "changing"],
    ["lpupl", 3, "changing"],
    ["lulpl", 3, "known"],
    ["lplp", 3, "unseen"],
  ];
  for (const [events, at, verdict] of cases) {
    const { instants, looks } = play(events);
    assert.equal(usersAt(BASE, looks, instants[at].revision, at).verdict, verdict, `${events} at ${at}`);
  }
});

Deno.test("users that count as known are those that the cluster had", async () => {
  const verdicts = new Set();
  await holds(histories, (events) => {
    // A journal has no time after its last look at which nothing changed.
    const { instants, looks } = play(`${events}l`);
    for (const { revision, version, timeMs } of instants) {
      const atTime = usersAt(BASE, looks, revision, timeMs);
      if (atTime.verdict === "known") assert.equal(atTime.before.version, version);
      verdicts.add(atTime.verdict);
      const { verdict, before } = usersAt(BASE, looks, revision);
      const had = [BASE, ...instants].some((each) => each.revision === revision && each.version === before.version);
      assert.ok(verdict !== "known" || had);
    }
  });
  assert.deepEqual(verdicts, new Set(["known", "changing"]));
});

Deno.test("the revision that a refusal names can be had, and has no later users", async () => {
  await holds(fc.tuple(histories, fc.nat(12), fc.nat(8), fc.nat(255)), ([events, revision, version, bits]) => {
    const { looks } = play(events);
    const isSaved = (version) => (bits >> version % 8) % 2 === 1;
    const last = lastRevisionWithUsers(BASE, looks, { revision, version }, isSaved);
    if (last === undefined) return;
    const { verdict, before } = usersAt(BASE, looks, last);
    assert.ok(last <= revision && before.version <= version && verdict === "known" && isSaved(before.version));
  });
});

Deno.test("a restored cluster starts above every revision that it is known to have had", async () => {
  const nowMs = Date.UTC(2026, 0, 1);
  const revisions = fc.oneof(fc.nat(1e6), fc.integer({ min: 0, max: 4e9 }), fc.integer({ min: 1e14, max: 1e15 }));
  await holds(fc.tuple(revisions, revisions, fc.constantFrom(1, 3)), ([revision, knownRevision, members]) => {
    const bump = chooseBump({ revision, knownRevision, members, nowMs });
    assert.ok(bump > 0 && revision + bump > knownRevision && Number.isSafeInteger(revision + bump));
    if (members > 1) assert.equal(bumpLeadingTo(revision, revision + bump + 1e6), bump, "a late member can tell it");
  });
  const bumpOf = (members, knownRevision, laterMs = 0) =>
    chooseBump({ revision: 50, knownRevision, members, nowMs: nowMs + laterMs });
  assert.equal(bumpOf(3, 90), USUAL_BUMP);
  assert.equal(bumpOf(3, USUAL_BUMP + 50), bumpOf(3, USUAL_BUMP + 9000, 60_000), "machines must agree");
  assert.ok(bumpOf(1, 0, 1000) > bumpOf(1, 0) + 50_000, "a lone member needs no memory of the last restore");
});

Deno.test("backups give way oldest first, and only if that brings the room back", async () => {
  const sized = (...sizes) => sizes.map((bytes) => ({ bytes }));
  const cases = [
    [{ spareBytes: 5, wantedBytes: 5 }, []],
    [{ spareBytes: 0, wantedBytes: 15 }, [10, 20]],
    [{ spareBytes: -25, wantedBytes: 1 }, [10, 20]],
    [{ spareBytes: -100, wantedBytes: 1 }, [10, 20, 100]],
    [{ spareBytes: -131, wantedBytes: 1 }, []],
    [{ spareBytes: 0, wantedBytes: 40 }, [10, 20, 100]],
    [{ spareBytes: 0, wantedBytes: 90 }, []],
  ];
  for (const [need, expected] of cases) {
    const chosen = chooseWhatGivesWay(sized(10, 20), { bytes: 100 }, { ...need, snapshotBytes: 50 });
    assert.deepEqual(chosen, sized(...expected), JSON.stringify(need));
  }
  const need = fc.record({
    spareBytes: fc.integer({ min: -200, max: 50 }),
    wantedBytes: fc.nat(99),
    snapshotBytes: fc.nat(99),
  });
  await holds(fc.tuple(fc.array(fc.nat(60)), fc.option(fc.nat(200)), need), ([sizes, last, need]) => {
    const [old, [newest]] = [sized(...sizes), last === null ? [] : sized(last)];
    const chosen = chooseWhatGivesWay(old, newest, need);
    assert.deepEqual(chosen, [...old, newest].slice(0, chosen.length));
    const spareAfter = chosen.reduce((sum, { bytes }) => sum + bytes, need.spareBytes);
    assert.ok(chosen.length === 0 || (spareAfter >= 0 && need.spareBytes < need.wantedBytes));
  });
});
