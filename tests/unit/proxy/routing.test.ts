import assert from "node:assert/strict";
import { type Candidate, choose } from "../../../lib/proxy/failover/routing.ts";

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
  for (const balance of ["sticky", "spread"] as const) {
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
