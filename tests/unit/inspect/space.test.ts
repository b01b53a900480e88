import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import * as fc from "fast-check";
import { prefixOf } from "../../../lib/core/prefix.ts";
import { SpaceTally } from "../../../lib/inspect/space/space-tally.ts";
import { holds } from "../../rig/fuzz.ts";

const change = (key: string, size: number | null) => (
  { key: Buffer.from(key), value: Buffer.alloc(size ?? 0), deleted: size === null }
);
const sum = (numbers: number[]) => numbers.reduce((a, b) => a + b, 0);

Deno.test("the tally agrees with a count that keeps everything", async () => {
  const key = fc.tuple(fc.constantFrom("/a/", "/a/b/", "/c/"), fc.nat(15)).map((parts) => parts.join(""));
  const changes = fc.array(fc.tuple(key, fc.option(fc.nat(500))), { maxLength: 200, size: "max" });
  await holds(fc.tuple(changes, fc.constantFrom("", "/a/"), fc.integer({ min: 3, max: 6 })), ([all, base, rows]) => {
    const tally = new SpaceTally({ base }, rows);
    for (const [key, size] of all) tally.addChange(change(key, size));
    const truth = [...Map.groupBy(all.filter(([key]) => key.startsWith(base)), ([key]) => key)].map(([key, own]) => {
      const sizes = own.map(([, size]) => key.length + (size ?? 0));
      const liveBytes = own.at(-1)![1] === null ? 0 : sizes.at(-1)!;
      return { key, liveBytes, historyBytes: sum(sizes) - liveBytes, changes: own.length };
    });
    const { prefixes, largestKeys } = tally.totals();
    const expected = [...Map.groupBy(truth, ({ key }) => prefixOf(key, { base }))].map(([prefix, keys]) => ({
      prefix,
      keys: keys.filter(({ liveBytes }) => liveBytes > 0).length,
      liveBytes: sum(keys.map(({ liveBytes }) => liveBytes)),
      historyBytes: sum(keys.map(({ historyBytes }) => historyBytes)),
    }));
    assert.deepEqual(new Set(prefixes), new Set(expected));
    const totals = (keys) => keys.map(({ liveBytes, historyBytes }) => liveBytes + historyBytes);
    assert.deepEqual(totals(largestKeys), totals(truth).sort((a, b) => b - a).slice(0, rows));
    for (const found of largestKeys) assert.deepEqual(found, truth.find(({ key }) => key === found.key));
  });
});

Deno.test("keys keep their sizes while the table grows", () => {
  const tally = new SpaceTally({ base: "" }, 1);
  const count = 100_000;
  for (const size of [1, 2, 3]) {
    for (let index = 0; index < count; index++) tally.addChange(change(`/k/${String(index).padStart(7, "0")}`, size));
  }
  const { keys, liveBytes, historyBytes } = tally.totals();
  assert.deepEqual([keys, liveBytes, historyBytes], [count, 13 * count, 23 * count]);
});

Deno.test("the estimate is exact for a key whose size stays the same", async () => {
  const life = fc.record({ before: fc.nat(3), deleted: fc.boolean(), puts: fc.nat(5), size: fc.nat(100) });
  await holds(life.filter(({ before, deleted, puts }) => before > 0 || (puts > 0 && !deleted)), (life) => {
    const { before, deleted, puts, size } = life;
    const [counted, estimated] = [1, 2].map(() => new SpaceTally({ base: "" }, 1));
    for (const one of [...before ? [size] : [], ...deleted ? [null] : [], ...Array(puts).fill(size)]) {
      counted.addChange(change("/k", one));
    }
    const at = (createRevision: number, version: number) =>
      version ? { ...change("/k", size), createRevision, version } : undefined;
    estimated.addEnds(at(2, before), deleted ? at(9, puts) : at(2, before + puts));
    assert.deepEqual(estimated.totals(), counted.totals());
  });
});
