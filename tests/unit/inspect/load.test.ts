import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import * as fc from "fast-check";
import { rankedTable, shortened } from "../../../lib/cli/commands/usage/columns.ts";
import { topScreen } from "../../../lib/cli/commands/usage/top-lines.ts";
import { lastManagerOf } from "../../../lib/cli/commands/usage/writer.ts";
import { printable } from "../../../lib/core/text.ts";
import { widthOf } from "../../../lib/core/width.ts";
import { HeavyHitters } from "../../../lib/inspect/load/heavy-hitters.ts";
import { keepingRoundTrips } from "../../../lib/inspect/load/member-loads.ts";
import { busiestIn, WriteTally } from "../../../lib/inspect/load/write-tally.ts";
import { holds, mutationsOf } from "../../rig/fuzz.ts";

Deno.test("the summary stays small, never counts too much, and misses no more than its bound", async () => {
  const item = fc.tuple(fc.oneof(fc.nat(2), fc.nat(200)), fc.integer({ min: 1, max: 50 }));
  await holds(
    fc.tuple(fc.integer({ min: 1, max: 8 }), fc.array(item, { maxLength: 400, size: "max" })),
    ([capacity, items]) => {
      const summary = new HeavyHitters(capacity, () => ({ weight: 0 }));
      const truth = new Map<string, number>();
      for (const [name, weight] of items) {
        summary.add(`${name}`, weight).weight += weight;
        truth.set(`${name}`, (truth.get(`${name}`) ?? 0) + weight);
      }
      const kept = new Map(summary);
      assert.ok(kept.size <= 2 * capacity);
      assert.ok(summary.missed <= items.reduce((sum, [, weight]) => sum + weight, 0) / capacity);
      for (const [name, weight] of truth) {
        const missed = weight - (kept.get(name)?.weight ?? 0);
        assert.ok(missed >= 0 && missed <= summary.missed, name);
      }
    },
  );
});

Deno.test("the writer of most writes is named, however the time is cut into periods", async () => {
  const writers = fc.array(fc.constantFrom("a", "a", "b", "c", undefined));
  await holds(fc.array(writers, { minLength: 1 }), (periods) => {
    const tallies = periods.map((period) => {
      const tally = new WriteTally({ base: "" }, "writes");
      for (const writer of period) tally.add(Buffer.from("/k"), 1, writer);
      return tally;
    });
    const named = periods.flat();
    const most = named.findIndex((writer) => 2 * named.filter((other) => other === writer).length > named.length);
    const [key] = busiestIn(tallies, "writes", 1).keys;
    assert.equal(key?.writes ?? 0, periods.flat().length);
    assert.ok(most >= 0 ? key.writer === named[most] : [undefined, ...named].includes(key?.writer));
  });
});

Deno.test("a hot key and a large one each stand out of a flood", () => {
  for (const [measure, expected] of [["writes", "/app/hot"], ["bytes", "/app/large"]] as const) {
    const tally = new WriteTally({ base: "" }, measure);
    for (let index = 0; index < 100_000; index++) {
      tally.add(Buffer.from(`/registry/events/default/${index}`), 100);
      if (index % 200 === 0) tally.add(Buffer.from("/app/hot"), 1);
      if (index === 5000) tally.add(Buffer.from("/app/large"), 1e6);
    }
    const { keys, prefixes, exact } = busiestIn([tally], measure, 1);
    assert.deepEqual([keys[0].name, exact], [expected, false]);
    assert.deepEqual([prefixes[0].name, prefixes[0].writes], ["/registry/events/", 100_000]);
  }
});

Deno.test("the screen fits any terminal, and has only text on it", async () => {
  const text = fc.string({ unit: "binary", maxLength: 150, size: "max" });
  const loads = fc.array(fc.record({ name: text, writes: fc.nat(), bytes: fc.nat(), writer: text }), { maxLength: 30 });
  const times = { syncMs: 1, commitMs: null, peerRoundTripMs: 300 };
  const members = fc.array(text.map((name) => ({ id: "1", name, role: "leader", up: true, lag: 0, ...times })));
  const size = fc.record({ columns: fc.integer({ min: 1, max: 200 }), rows: fc.integer({ min: 1, max: 60 }) });
  await holds(fc.tuple(fc.record({ keys: loads, prefixes: loads, members, problem: text }), size), ([parts, size]) => {
    const lines = topScreen({ seconds: 5, writes: 1, bytes: 1, exact: true, ...parts }, size);
    return lines.length <= size.rows &&
      lines.every((line) => widthOf(line) <= size.columns && printable(line) === line);
  }, 300);
});

Deno.test("a custom resource names its latest manager, and no value makes the search fail", async () => {
  const managedFields = [
    { manager: "operator", time: "2026-01-02T00:00:00Z" },
    { manager: "kubectl", time: "2026-01-01T00:00:00Z" },
  ];
  const resource = JSON.stringify({ metadata: { managedFields } });
  assert.equal(lastManagerOf(Buffer.from(resource)), "operator");
  const samples = [resource, "k8s\0\x12\x08\x0a\x06\x8a\x01\x03\x0a\x01m", "k8s:enc:aesgcm:v1:a:"];
  assert.equal(lastManagerOf(Buffer.from(samples[1], "latin1")), "m");
  await holds(mutationsOf(samples), (text) => typeof (lastManagerOf(Buffer.from(text, "latin1")) ?? "") === "string");
});

Deno.test("wide characters take two columns, and marks none", () => {
  assert.deepEqual(["ab", "日本", "한", "🚀", "❤\ufe0f", "e\u0301", "█…"].map(widthOf), [2, 4, 2, 2, 2, 1, 2]);
  assert.equal(shortened("一二三四五六", 8), "一二…六");
  assert.deepEqual(
    rankedTable([{ title: "WHO" }, { title: "KEY" }], [["日本", "🚀".repeat(9)], ["a", "b"]], 15),
    ["WHO   KEY", "日本  🚀🚀…🚀🚀", "a     b"],
  );
});

Deno.test("the screen keeps a round trip until the next is overdue", () => {
  const keep = keepingRoundTrips();
  const shown = [[null, 0], [3, 1], [null, 30], [5, 31], [null, 70]]
    .map(([ms, second]) => keep([{ id: "a", peerRoundTripMs: ms }], 1000 * second)[0].peerRoundTripMs);
  assert.deepEqual(shown, [null, 3, 3, 5, null]);
});
