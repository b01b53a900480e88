import assert from "node:assert/strict";
import * as fc from "fast-check";
import { BALANCES, betterHome, type Candidate, choose } from "../../../lib/proxy/failover/routing.ts";
import { holds } from "../../rig/fuzz.ts";

const address = (member: string, lot: number, changes: Partial<Candidate> = {}): Candidate => (
  {
    member,
    lot,
    healthy: true,
    answers: true,
    drained: false,
    advertised: true,
    connections: 0,
    provenAt: 0,
    returnedAt: -Infinity,
    clientsFail: false,
    wellForMs: Infinity,
    roundTripMs: 1,
    local: false,
    ...changes,
  }
);

Deno.test("healthy comes first, then drained, then on probation, then silent", () => {
  const order = [
    address("healthy", 6),
    address("drained", 5, { drained: true }),
    address("probation", 4, { healthy: false }),
    address("overdue", 3, { answers: false }),
    address("lately silent", 2, { healthy: false, answers: false, provenAt: 9 }),
    address("long silent", 1, { healthy: false, answers: false, provenAt: 1 }),
  ];
  for (const balance of BALANCES) {
    order.forEach((best, index) => assert.equal(choose(order.slice(index).reverse(), balance, undefined), best));
  }
  assert.equal(choose([], "sticky", undefined), undefined);
});

Deno.test("sticky stays with its member while none is better", () => {
  const [used, newcomer] = [address("a", 9, { connections: 50 }), address("b", 1)];
  assert.equal(choose([newcomer, used], "sticky", used), used);
  assert.equal(choose([used, newcomer], "sticky", undefined), newcomer);
  used.drained = true;
  assert.equal(choose([used, newcomer], "sticky", used), newcomer);
});

Deno.test("in a roll, clients go to the member that came back last", () => {
  const [waiting, earlier, last] = [
    address("a", 1),
    address("b", 2, { returnedAt: 5 }),
    address("c", 3, { returnedAt: 9 }),
  ];
  const out = address("d", 0, { drained: true });
  assert.equal(choose([waiting, earlier, last, out], "sticky", out), last);
  assert.equal(choose([waiting, earlier, last, out], "sticky", waiting), waiting);
  assert.equal(choose([waiting, earlier, last], "sticky", undefined), waiting);
});

Deno.test("a member with which clients fail is avoided, but not for a drained one", () => {
  const failing = address("a", 1, { clientsFail: true });
  assert.equal(choose([failing, address("b", 2)], "sticky", failing)?.member, "b");
  assert.equal(choose([failing, address("b", 0, { drained: true })], "sticky", undefined), failing);
});

Deno.test("spread counts a member's connections over all its addresses", () => {
  const other = address("b", 9, { connections: 3 });
  assert.equal(
    choose([address("a", 1, { connections: 2 }), address("a", 1, { connections: 2 }), other], "spread", undefined),
    other,
  );
});

Deno.test("a configured address serves only while the member's advertised one is worse", () => {
  const [configured, advertised] = [address("a", 1, { advertised: false }), address("a", 1)];
  assert.equal(choose([configured, advertised, address("b", 0)], "sticky", configured), advertised);
  advertised.answers = false;
  assert.equal(choose([advertised, configured], "sticky", advertised), configured);
});

const sites = (...distances) => distances.map((roundTripMs, lot) => address("abc"[lot], lot, { roundTripMs }));

Deno.test("nearest takes the nearest; among equals this machine's, or else the lot", () => {
  const rows = [
    [[20, 0.3, 20], "b"],
    [[2.3, 2.3, 0.3], "c"],
    [[1.2, 0.3, 0.3], "a"],
    [[49, 40, 60], "a"],
    [[51, 40, 60], "b"],
    [[Infinity, 90, Infinity], "b"],
    [[Infinity, Infinity, Infinity], "a"],
  ];
  for (const [distances, member] of rows) assert.equal(choose(sites(...distances), "nearest").member, member);
  assert.equal(choose([...sites(0.3, 0.3), address("c", 9, { local: true })], "nearest").member, "c");
  assert.equal(choose(sites(20, 0.3, 20), "sticky").member, "a");
});

Deno.test("clients go back only to a member that has been well for a minute", () => {
  const [a, b, c] = sites(0.3, 10, 20);
  assert.equal(betterHome([a, b, c], c), a);
  assert.equal(betterHome([a, b, c], a), undefined);
  for (const unfit of [{ wellForMs: 59_000 }, { drained: true }, { answers: false }, { clientsFail: true }]) {
    assert.equal(betterHome([{ ...a, ...unfit }, b, c], c), b);
  }
  const equals = sites(0.3, 0.4, 0.3);
  assert.equal(betterHome(equals, equals[2]), equals[0], "a fleet spreads again after a roll");
});

Deno.test("distances that waver by a fifth of the margin never bring clients back to a member that they left", () => {
  const three = (value) => fc.array(value, { minLength: 3, maxLength: 3 });
  const wavering = fc.array(three(fc.integer({ min: 0, max: 20 })), { maxLength: 30 });
  return holds(fc.tuple(three(fc.integer({ min: 1, max: 400 })), wavering, fc.nat(2)), ([bases, rounds, first]) => {
    const visited = [first];
    for (const noise of rounds) {
      const candidates = sites(...bases.map((base, index) => (base + noise[index]) / 100));
      const home = betterHome(candidates, candidates[visited.at(-1)]);
      if (home) visited.push(candidates.indexOf(home));
    }
    assert.equal(new Set(visited).size, visited.length);
  });
});
