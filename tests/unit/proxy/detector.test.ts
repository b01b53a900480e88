import assert from "node:assert/strict";
import { DEFAULT_SETTINGS, Detector } from "../../../lib/proxy/failover/detector.ts";
import { Standing } from "../../../lib/proxy/failover/standing.ts";
import { seededRandom } from "../../../scripts/chaos/schedule.ts";

/** Three members, of which only `a` carries clients. Each answers in a millisecond unless it is in `mute`. */
function scene() {
  const detector = new Detector(DEFAULT_SETTINGS);
  const members = ["a", "b", "c"].map((name) => (
    {
      name,
      standing: new Standing(),
      busy: name === "a",
      drained: false,
      leads: name === "c",
      waitingSince: undefined,
      heardAt: -Infinity,
      probes: 0,
    }
  ));
  const world = {
    now: 0,
    term: 1,
    mute: "",
    cuts: [] as string[],
    stranded: [] as { from: number; to: number }[],
    members,
  };
  const run = (ms: number, until = () => false) => {
    for (const end = world.now + ms; world.now < end && !until(); world.now++) {
      for (const member of members.filter((m) => m.standing.probing && !world.mute.includes(m.name))) {
        detector.report(member, { kind: "answered", term: world.term }, members, world.now);
      }
      const work = detector.tick(members, world.now);
      for (const member of work.probe) member.probes++;
      for (const member of work.cut) {
        world.cuts.push(member.name);
        member.busy = false;
      }
      if (work.stranded) world.stranded.push(work.stranded);
    }
  };
  const timeUntil = (holds: () => boolean) => {
    const start = world.now;
    run(100_000, holds);
    return world.now - start;
  };
  run(1010);
  return Object.assign(world, { run, timeUntil, detector, a: members[0] });
}

Deno.test("only a member that carries clients is probed quickly", () => {
  const world = scene();
  for (const member of world.members) member.probes = 0;
  world.run(10_000);
  assert.deepEqual(world.members.map((member) => member.probes), [40, 10, 10]);
});

Deno.test("a client that waits brings the verdict forward", () => {
  const [quiet, asking] = [scene(), scene()];
  asking.a.waitingSince = asking.now;
  const times = [quiet, asking].map((world) => {
    world.mute = "a";
    return world.timeUntil(() => world.cuts.length > 0);
  });
  assert.deepEqual(times, [391, 181]);
});

Deno.test("but not one that waits only for a probe and then for its own read, across sites", () => {
  const world = scene();
  const { a } = world;
  for (let probes = 0; probes < 20; probes++) {
    a.standing.sent(world.now - 40);
    a.standing.passed(world.now);
  }
  a.waitingSince = world.now + 1;
  const probes = a.probes;
  assert.ok(world.timeUntil(() => a.probes > probes) > 2 * 40);
});

Deno.test("a member that still answers clients gets a second more, and no longer", () => {
  const world = scene();
  world.mute = "a";
  const waitedMs = world.timeUntil(() => {
    world.a.heardAt = world.now;
    return world.cuts.length > 0;
  });
  assert.ok(waitedMs > 1350 && waitedMs < 1450, `${waitedMs} ms`);
});

Deno.test("without a witness nothing is cut, and the member stops counting as answering", () => {
  const world = scene();
  world.mute = "abc";
  world.run(60_000);
  assert.deepEqual(world.cuts, []);
  assert.equal(world.detector.answers(world.a, world.now), false);
});

Deno.test("after a stall that all shared, a late member gets time in proportion to it, up to 3 s", () => {
  const cases = [[1200, 2300, []], [1200, 2800, ["a"]], [5000, 2900, []], [5000, 3100, ["a"]]] as const;
  for (const [stallMs, lateMs, cuts] of cases) {
    const world = scene();
    world.mute = "abc";
    world.a.waitingSince = world.now;
    world.run(stallMs + 80);
    world.mute = "a";
    world.run(lateMs);
    world.mute = "";
    world.run(5000);
    assert.deepEqual(world.cuts, cuts, `${lateMs} ms after ${stallMs}`);
  }
});

Deno.test("an election is not taken for such a stall, though only its first answer shows a new term", () => {
  const world = scene();
  world.mute = "abc";
  world.run(2000);
  Object.assign(world, { mute: "a", term: 2 });
  assert.equal(world.timeUntil(() => world.cuts.length > 0), 751);
  assert.deepEqual(world.cuts, ["a"]);
});

Deno.test("a stall that begins just after an election is still a stall", () => {
  for (const afterMs of [0, 30, 100, 300, 500, 2000]) {
    const world = scene();
    world.term = 2;
    world.timeUntil(() => world.detector.term === 2);
    world.run(afterMs);
    world.mute = "abc";
    world.run(2000);
    world.mute = "a";
    world.run(2500);
    assert.deepEqual(world.cuts, [], `${afterMs} ms after it`);
  }
});

Deno.test("leaders that follow each other within a follower's lag do not shield a dead one", () => {
  for (const everyMs of [300, 500, 700]) {
    const world = scene();
    world.mute = "a";
    world.members[1].standing.wanted = true;
    const from = world.now;
    while (world.cuts.length === 0 && world.now < from + 60_000) {
      world.term++;
      world.run(everyMs, () => world.cuts.length > 0);
    }
    assert.deepEqual(world.cuts, ["a"]);
    assert.ok(world.now - from < 3000, `${world.now - from} ms, with a new leader every ${everyMs}`);
  }
});

Deno.test("requests are stranded only by a silence that ends with a new leader", () => {
  for (const term of [1, 2]) {
    const world = scene();
    const beganAt = world.now;
    world.mute = "abc";
    world.run(1500);
    Object.assign(world, { mute: "", term });
    world.run(2000);
    assert.deepEqual(
      world.stranded.map(({ from, to }) => [from <= beganAt, to - beganAt]),
      term === 1 ? [] : [[true, 1500]],
    );
  }
});

Deno.test("each relapse doubles the probation, and a drained member gets none", () => {
  for (const [drained, expected] of [[false, [1, 2, 4, 8, 16, 30, 30]], [true, [0, 0, 0, 0, 0, 0, 0]]] as const) {
    const world = scene();
    world.a.drained = drained;
    const seconds = expected.map(() => {
      world.mute = "a";
      world.run(5000);
      world.mute = "";
      return Math.floor(world.timeUntil(() => world.a.standing.state === "healthy") / 1000);
    });
    assert.deepEqual(seconds, expected);
  }
});

Deno.test("calls in flight get 750 ms of silence, and an answer before that saves them", () => {
  for (const [pauseMs, convictions] of [[700, 0], [900, 1]]) {
    const detector = new Detector(DEFAULT_SETTINGS);
    const members = [true, false].map((busy) => ({ standing: new Standing(), busy, heardAt: -Infinity }));
    const [cutAt, convictedAt] = [[], []];
    for (let now = 0; now < 5000; now++) {
      const paused = now >= 2000 && now < 2000 + pauseMs;
      if (now === 2000) members[0].standing.wanted = true;
      for (const member of members.filter((each) => each.standing.probing && !(paused && each === members[0]))) {
        detector.report(member, { kind: "answered", term: 1 }, members, now);
      }
      const { cut, convicted } = detector.tick(members, now);
      if (cut.length > 0) cutAt.push(now - 2000);
      if (convicted.length > 0) convictedAt.push(now - 2000);
    }
    assert.deepEqual([cutAt[0], ...convictedAt.slice(0, 1)], [150, 750].slice(0, 1 + convictions));
  }
});

/** A stall of `stallMs` that all members share stretches the limit to about three times that. */
function stretch(world, stallMs) {
  world.timeUntil(() => world.a.standing.probing);
  world.mute = "abc";
  world.run(stallMs);
  world.mute = "";
  world.run(1);
}

Deno.test("elections in a row do not give a silent member its stretched limit over and over", () => {
  for (const outageMs of [0, 400, 1500, 3000]) {
    for (const spellMs of [900, 1200, 2000]) {
      const world = scene();
      stretch(world, 900);
      const { thresholdMs } = world.detector;
      assert.ok(thresholdMs > 2500);
      let servedMs = 0;
      for (let elections = 0; elections < 20 && world.cuts.length === 0; elections++) {
        world.mute = "abc";
        world.run(outageMs);
        Object.assign(world, { mute: "a", term: world.term + 1 });
        const from = world.now;
        world.run(spellMs, () => world.cuts.length > 0);
        servedMs += world.now - from;
      }
      const scenario = `served for ${servedMs} ms, in spells of ${spellMs} between outages of ${outageMs}`;
      assert.deepEqual(world.cuts, ["a"], scenario);
      // Only the time up to a spell's last probe is known to be missed, and the last leader's lag comes on top.
      assert.ok(servedMs < 2 * thresholdMs + 600, scenario);
    }
  }
});

Deno.test("but a loaded member that answers late after each of them is not cut", () => {
  for (let seed = 0; seed < 60; seed++) {
    const draw = seededRandom(seed, 0);
    const world = scene();
    for (let round = 0; round < 5; round++) {
      stretch(world, 900);
      // Two leaders fall before it has answered, and it lags behind the third.
      for (const spellMs of [draw(500), draw(500), 1200]) {
        world.mute = "abc";
        world.run(draw(3000));
        Object.assign(world, { mute: "a", term: world.term + 1 });
        world.run(spellMs);
      }
      world.mute = "";
      world.run(4000);
    }
    assert.deepEqual(world.cuts, [], `seed ${seed}`);
  }
});
