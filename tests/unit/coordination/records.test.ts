import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import * as fc from "fast-check";
import { HOLD_FORMAT, parseReservation, PROXY_FORMAT, RESERVATION_FORMAT } from "../../../lib/coordination/records.ts";
import { describeReservation, isVoid, Reserved } from "../../../lib/coordination/reservation.ts";
import { QuorateError } from "../../../lib/core/errors.ts";

const stored = (value) => ({ value: Buffer.from(value), modRevision: 7, lease: undefined });
const RESERVATION =
  '{"version":1,"token":"t","clusterId":"cdf818194e3a8c32","memberId":"8e9e05c52164694d","memberName":"m1","operation":"maintenance","holder":"node-1","reason":"kernel","since":"2026-01-01T03:00:00Z","drain":true}';

Deno.test("version 1 of each record can be read", () => {
  const { revision, lease: _, ...record } = parseReservation(stored(RESERVATION));
  assert.equal(revision, 7);
  assert.equal(RESERVATION_FORMAT.encode(record), RESERVATION);
  const proxy =
    '{"version":1,"host":"node-1","pid":812,"listens":["127.0.0.1:23790"],"since":"2026-01-01T03:00:00Z","drainAck":7,"remaining":2,"holdAck":9}';
  assert.equal(PROXY_FORMAT.encode(PROXY_FORMAT.decode(proxy)), proxy);
  const hold = '{"version":1,"clusterId":"cdf818194e3a8c32","maxMs":1000}';
  assert.equal(HOLD_FORMAT.encode(HOLD_FORMAT.decode(hold)), hold);
});

Deno.test("no key can make a proxy hold for long", () => {
  assert.equal(HOLD_FORMAT.decode('{"version":1,"clusterId":"a","maxMs":86400000}').maxMs, 2000);
});

Deno.test("a reservation is void in another cluster, or without its member", () => {
  const reservation = parseReservation(stored(RESERVATION));
  const { clusterId, memberId } = reservation;
  assert.equal(isVoid(reservation, { clusterId, members: [{ id: memberId }] }), false);
  assert.equal(isVoid(reservation, { clusterId: "1", members: [{ id: memberId }] }), true);
  assert.equal(isVoid(reservation, { clusterId, members: [{ id: "1" }] }), true);
  assert.equal(isVoid({ ...reservation, memberId: undefined }, { clusterId, members: [] }), false);
});

Deno.test("a holder's name stays text on a terminal and in the printed command", () => {
  const reservation = { ...parseReservation(stored(RESERVATION)), holder: "$(id)\x1b[2J" };
  assert.ok(!describeReservation(reservation).includes("\x1b"));
  assert.ok(new Reserved(reservation).message.endsWith("--holder '$(id)\\x1b[2J'"));
});

Deno.test("a damaged record is read or refused, and never crashes its reader", async () => {
  const sample = JSON.parse(RESERVATION);
  const field = fc.constantFrom(...Object.keys(sample), "listens", "maxMs", "drainAck");
  const changed = fc.tuple(field, fc.jsonValue()).map(([name, value]) => JSON.stringify({ ...sample, [name]: value }));
  await fc.assert(
    fc.property(fc.oneof(changed, fc.json(), fc.uint8Array()), (value) => {
      PROXY_FORMAT.tryDecode(value);
      HOLD_FORMAT.tryDecode(value);
      try {
        describeReservation(parseReservation(stored(value)));
      } catch (error) {
        assert.ok(error instanceof QuorateError);
      }
    }),
    { seed: 1, numRuns: 1000 },
  );
});
