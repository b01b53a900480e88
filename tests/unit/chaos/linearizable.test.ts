import assert from "node:assert/strict";
import * as fc from "fast-check";
import { checkLinearizable } from "../../../scripts/chaos/check/linearizable.ts";

const write = (value, start, end, more = {}) => ({ kind: "write", key: "k", value, start, end, ...more });
const read = (value, start, end, more = {}) => ({ kind: "read", key: "k", value, start, end, ...more });
const unknown = { unknown: true };

/** The definition itself: tries every order that respects real time. Unknown writes may be left out. */
function someOrderWorks(pending, state = {}) {
  if (pending.every((operation) => operation.unknown)) return true;
  return pending.some((next) => {
    if (pending.some((other) => !other.unknown && other.end < next.start)) return false;
    if (next.kind === "read" && next.value !== (state[next.key] ?? null)) return false;
    return someOrderWorks(pending.filter((other) => other !== next), { ...state, [next.key]: next.value });
  });
}

const cases = [
  ["a read of the last write", true, [write("a", 0, 1), write("b", 2, 3), read("b", 4, 5)]],
  ["a stale read", false, [write("a", 0, 1), write("b", 2, 3), read("a", 4, 5)]],
  ["a lost write", false, [write("a", 0, 1), read(null, 2, 3)]],
  ["a read from the future", false, [read("a", 0, 1), write("a", 2, 3)]],
  ["a value from nowhere", false, [read("a", 0, 1)]],
  ["concurrent writes in either order", true, [write("a", 0, 3), write("b", 1, 4), read("a", 5, 6)]],
  ["a value that comes back", false, [write("a", 0, 1), write("b", 2, 9), read("b", 3, 4), read("a", 5, 6)]],
  ["a timed-out write that never lands", true, [write("a", 0, 1, unknown), read(null, 8, 9)]],
  ["a timed-out write that lands late", true, [write("a", 0, 1, unknown), write("b", 2, 3), read("a", 8, 9)]],
  ["a timed-out write applied twice", false, [
    write("a", 0, 1, unknown),
    read("a", 2, 3),
    write("b", 4, 5),
    read("a", 6, 7),
  ]],
  ["keys are independent", true, [write("a", 0, 1), read(null, 2, 3, { key: "other" })]],
];

for (const [name, linearizable, history] of cases) {
  Deno.test(`linearizability: ${name}`, () => {
    assert.equal(checkLinearizable(history).length === 0, linearizable);
    assert.equal(someOrderWorks(history), linearizable);
  });
}

// Few distinct times, so that ties are common. Reads mostly return a value that was written to their key.
const histories = fc.array(
  fc.record({
    role: fc.constantFrom("read", "read", "read", "write", "write", "unknown"),
    key: fc.constantFrom("k", "k", "k", "other"),
    start: fc.nat(12),
    length: fc.nat(6),
    choice: fc.nat(100),
  }),
  { minLength: 3, maxLength: 9, size: "max" },
).map((drafts) =>
  drafts.map(({ role, key, start, length, choice }, index) => {
    const end = start + length;
    if (role !== "read") return write(`v${index}`, start, end, { key, unknown: role === "unknown" });
    const written = drafts.flatMap((d, at) => d.role !== "read" && d.key === key && d.start <= end + 1 ? `v${at}` : []);
    return read([...written, null][choice % (written.length + 1)], start, end, { key });
  })
);

Deno.test("the checker agrees with a search of every order", async () => {
  const seen = { true: 0, false: 0 };
  await fc.assert(
    fc.property(histories, (history) => {
      const expected = someOrderWorks(history);
      seen[expected]++;
      assert.equal(checkLinearizable(history).length === 0, expected);
    }),
    { seed: 1, numRuns: 10_000 },
  );
  assert.ok(seen.true > 2000 && seen.false > 2000, `both answers must be common: ${JSON.stringify(seen)}`);
});

Deno.test("one stale read is found among 100,000 operations and thousands of unknown writes", () => {
  const history = Array.from({ length: 33_333 }, (_, n) => [
    write(`v${n}`, 10 * n, 10 * n + 2),
    write(`lost${n}`, 10 * n + 1, 10 * n + 3, unknown),
    read(`v${n}`, 10 * n + 4, 10 * n + 6),
  ]).flat();
  assert.deepEqual(checkLinearizable(history), []);
  assert.deepEqual(checkLinearizable([...history, read("v20000", 200_015, 200_016)]), [
    "k: v20000 was still seen at 200.015s, though v20001 had replaced it by 200.012s",
  ]);
});
