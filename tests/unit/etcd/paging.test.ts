import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import * as fc from "fast-check";
import { KeysDigest } from "../../../lib/backup/save/witness.ts";
import { QuorateError } from "../../../lib/core/errors.ts";
import { prefixRange, type RangeRequest } from "../../../lib/etcd/kv.ts";
import { pagesOf } from "../../../lib/etcd/paging/pages.ts";
import { decodeRangePage } from "../../../lib/etcd/paging/range-page.ts";

/** Pages through sorted keys, one character a byte, and adds up what etcd would have had to count. */
async function read(keys: string[], prefix: string, limit?: number, cuts?: Buffer[]) {
  const position = (bytes: RangeRequest["end"]): number => {
    const key = (bytes as Buffer).toString("latin1");
    let [low, high] = [0, keys.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (keys[middle] < key) low = middle + 1;
      else high = middle;
    }
    return low;
  };
  const seen = { keys: [] as string[], counted: 0, requests: 0, pages: [] as string[][] };
  const fetchPage = (request: RangeRequest) => {
    assert.equal(request.revision, seen.requests++ === 0 ? undefined : 7);
    const from = position(request.key);
    const count = (Buffer.of(0).equals(request.end as Buffer) ? keys.length : position(request.end)) - from;
    seen.counted += count;
    seen.pages.push(keys.slice(from, from + Math.min(count, request.limit!)));
    const kvs = seen.pages.at(-1)!
      .map((key) => ({
        key: Buffer.from(key, "latin1"),
        value: Buffer.of(),
        createRevision: 1,
        modRevision: 1,
        version: 1,
      }));
    return Promise.resolve({
      revision: 6 + seen.requests,
      kvs,
      count,
      more: kvs.length < count,
      sizeBytes: 100 * kvs.length,
    });
  };
  for await (const { kvs } of pagesOf(fetchPage, { ...prefixRange(prefix), limit, cuts })) {
    for (const { key } of kvs) seen.keys.push(key.toString("latin1"));
  }
  return seen;
}

Deno.test("paging yields each key once, however the keys cluster", async () => {
  const part = fc.array(fc.constantFrom("\0", "\x01", "/", "a", "b", "\xfe", "\xff", "x".repeat(600)), { maxLength: 4 })
    .map((pieces) => pieces.join(""));
  const clusters = fc.array(fc.tuple(part, fc.constantFrom(1, 40, 9000)), { minLength: 4, maxLength: 8 });
  const limits = fc.option(fc.integer({ min: 1, max: 20_000 }), { nil: undefined, freq: 2 });
  await fc.assert(
    fc.asyncProperty(clusters, fc.constantFrom("", "", "a"), limits, async (groups, prefix, limit) => {
      const all = groups.flatMap(([stem, size]) => [stem || "\0", ...Array.from({ length: size }, (_, n) => stem + n)]);
      const keys = [...new Set(all)].sort();
      const expected = keys.filter((key) => key.startsWith(prefix)).slice(0, limit);
      assert.ok((await read(keys, prefix, limit)).keys.join("\n") === expected.join("\n"));
      const cuts = expected.filter((_, index) => index % 700 < 2).map((key) => Buffer.from(`${key}0`, "latin1"));
      const cut = await read(keys, prefix, limit, cuts.sort(Buffer.compare));
      assert.ok(cut.keys.join("\n") === expected.join("\n"), "with cuts");
    }),
    { seed: 1, numRuns: 40 },
  );
});

Deno.test("paging does not make etcd count the same keys over and over", async () => {
  const size = 200_000;
  const shapes = [
    (n: number) => `${n}`.padStart(8, "0"),
    (n: number) => `ns-${n % 300}/pod-${(n * 2654435761).toString(36)}`,
  ];
  for (const shape of shapes) {
    const keys = Array.from({ length: size }, (_, n) => `/p/${shape(n)}`).sort();
    const { counted, requests } = await read(keys, "/p/");
    // Asking for all the rest each time would count each key 40 times.
    assert.ok(counted < 12 * size && requests < 250, `${counted} keys counted in ${requests} requests`);
  }
});

Deno.test("a save's comparison never asks for many large values at once, after any run of small ones", async () => {
  const named = (stem: string, length: number) => Array.from({ length }, (_, n) => stem + `${n}`.padStart(5, "0"));
  const keys = [...named("a", 6000), ...named("b-large", 200), ...named("c", 20_000), ...named("\xff-large", 200)];
  const [small, large] = [Buffer.alloc(100), Buffer.alloc(1e6)];
  const digest = new KeysDigest();
  for (const key of keys.toReversed()) {
    const value = key.includes("large") ? large : small;
    digest.apply({
      key: Buffer.from(key, "latin1"),
      value,
      createRevision: 1,
      modRevision: 1,
      version: 1,
      deleted: false,
    });
  }
  const mostLarge = ({ pages }) => Math.max(...pages.map((page) => page.filter((key) => key.includes("large")).length));
  assert.equal(mostLarge(await read(keys, "")), 200);
  const cut = await read(keys, "", undefined, digest.cuts());
  assert.equal(mostLarge(cut), 16);
  assert.deepEqual(cut.keys, keys);
});

Deno.test("the event loop turns between batches, so that the next request leaves meanwhile", async () => {
  const kvs = Array(300).fill({ key: Buffer.from("a") });
  const fetchPage = () => Promise.resolve({ revision: 1, kvs, count: 300, more: false, sizeBytes: 1 });
  const events = [];
  for await (const _ of pagesOf(fetchPage, prefixRange("a"))) {
    events.push("batch");
    setImmediate(() => events.push("turn"));
  }
  assert.deepEqual(events.slice(0, 5), ["batch", "turn", "batch", "turn", "batch"]);
});

Deno.test("a damaged range reply is an error of ours", async () => {
  const byte = fc.oneof(fc.constantFrom(0x0a, 0x12, 0x18, 0x20, 0x2a, 0x30, 1, 2), fc.nat(255));
  await fc.assert(
    fc.property(fc.array(byte, { maxLength: 40 }), (bytes) => {
      try {
        decodeRangePage(Buffer.from(bytes)).kvs.slice();
      } catch (error) {
        assert.ok(error instanceof QuorateError);
      }
    }),
    { seed: 1, numRuns: 2000 },
  );
});
