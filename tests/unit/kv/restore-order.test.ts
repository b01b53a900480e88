import assert from "node:assert/strict";
import * as fc from "fast-check";
import { mustSettle, type OwnerGraph, writeOrder, type WriteStage } from "../../../lib/kv/restore/order.ts";
import { type KeyGroup, restoreBatches } from "../../../lib/kv/restore/rule.ts";
import { holds } from "../../rig/fuzz.ts";

interface Entry {
  key: string;
  stage?: WriteStage;
  /** Keys, which need not be among the entries. */
  owners?: string[];
  created?: number;
}

function graphOf(entries: Entry[]): OwnerGraph {
  const positions = new Map(entries.map(({ key }, position) => [key, position]));
  return {
    keys: entries.map(({ key }) => key),
    stages: entries.map(({ stage = "other" }) => stage),
    isOwned: (index) => (entries[index].owners ?? []).length > 0,
    ownersOf: (index) => (entries[index].owners ?? []).flatMap((key) => positions.get(key) ?? []),
    createRevision: (index) => entries[index].created ?? 0,
  };
}

/** A plus joins the keys of a group, and a bar parts the waves. */
function describeOrder(entries: Entry[]): string {
  const waves = Map.groupBy(writeOrder(graphOf(entries)), ({ wave }) => wave);
  const describe = ({ positions }: KeyGroup): string => positions.map((position) => entries[position].key).join("+");
  return [...waves.values()].map((groups) => groups.map(describe).join(" ")).join(" | ");
}

Deno.test("a restore's order", () => {
  const cases: [string, Entry[]][] = [
    ["", []],
    ["a b c", [{ key: "c" }, { key: "a" }, { key: "b" }]],
    ["z+a+b", [{ key: "b", owners: ["z"] }, { key: "a", owners: ["z"] }, { key: "z" }]],
    ["z+m | a", [{ key: "a", owners: ["m"] }, { key: "m", owners: ["z"] }, { key: "z" }]],
    ["m | a", [{ key: "a", owners: ["m"] }, { key: "m", owners: ["elsewhere"] }]],
    ["y z+a", [{ key: "a", owners: ["y", "z"] }, { key: "y" }, { key: "z" }]],
    ["a", [{ key: "a", owners: ["a"] }]],
    ["x+y | a", [{ key: "x", owners: ["y"] }, { key: "y", owners: ["x"] }, { key: "a", owners: ["y"] }]],
    ["f | e d | c | b a", [
      { key: "a", stage: "namespace" },
      { key: "b", stage: "bound" },
      { key: "c", stage: "opaque" },
      { key: "d" },
      { key: "e", stage: "data" },
      { key: "f", stage: "definition" },
    ]],
    ["n+a", [{ key: "a", owners: ["n"] }, { key: "n", stage: "namespace" }]],
    ["b a", [{ key: "a", stage: "opaque", created: 9 }, { key: "b", stage: "opaque", created: 3 }]],
    ["z | s | a", [{ key: "a", owners: ["s"] }, { key: "s", stage: "opaque" }, { key: "z" }]],
  ];
  for (const [expected, entries] of cases) assert.equal(describeOrder(entries), expected);
});

Deno.test("a chain of owners may be longer than the stack", () => {
  const entries = Array.from({ length: 30_000 }, (_, index): Entry => ({ key: `${index}`, owners: [`${index + 1}`] }));
  const order = [...writeOrder(graphOf(entries))].flatMap(({ positions }) => positions);
  // A diff of arrays this long would take minutes.
  assert.ok(order.join() === [...entries.keys()].reverse().join(), "each key comes after its owner");
});

const STAGES: WriteStage[] = ["definition", "data", "other", "opaque", "bound", "namespace"];
const anyEntries = fc.array(
  fc.record({ stage: fc.constantFrom(...STAGES), owners: fc.array(fc.nat(13), { maxLength: 2 }), created: fc.nat(5) }),
  { maxLength: 12, size: "max" },
).map((all) => all.map((each, index): Entry => ({ ...each, key: `${index}`, owners: each.owners.map(String) })));

function ancestorsOf(graph: OwnerGraph, index: number): Set<number> {
  const found = new Set(graph.ownersOf(index));
  for (const owner of found) for (const next of graph.ownersOf(owner)) found.add(next);
  return found;
}

Deno.test("in any graph each key comes once, and after its owners unless they own each other", async () => {
  await holds(anyEntries, (entries) => {
    const graph = graphOf(entries);
    const groups = [...writeOrder(graph)];
    const order = groups.flatMap(({ positions }) => positions);
    const groupOf = (index: number): KeyGroup => groups.find(({ positions }) => positions.includes(index))!;
    assert.deepEqual(order.toSorted((a, b) => a - b), [...entries.keys()]);
    assert.deepEqual(groups, groups.toSorted((a, b) => a.wave - b.wave));
    for (const index of order) {
      for (const owner of graph.ownersOf(index)) {
        if (ancestorsOf(graph, owner).has(index)) assert.equal(groupOf(owner), groupOf(index));
        else if (mustSettle(graph, owner)) assert.ok(groupOf(owner).wave < groupOf(index).wave);
        else assert.ok(order.indexOf(owner) < order.indexOf(index));
      }
    }
  });
});

Deno.test("batches keep the order, the waves and etcd's limits, and split no group that fits", async () => {
  const size = fc.oneof({ weight: 30, arbitrary: fc.nat(4000) }, fc.nat(1_400_000));
  const group = fc.record({
    newWave: fc.boolean(),
    sizes: fc.array(size, { minLength: 1, maxLength: 150, size: "max" }),
  });
  await holds(fc.array(group, { maxLength: 6 }), (shapes) => {
    const sizes = shapes.flatMap((shape) => shape.sizes);
    let [wave, next] = [0, 0];
    const groups = shapes.map((shape) => ({ wave: wave += +shape.newWave, positions: shape.sizes.map(() => next++) }));
    const fits = ({ positions }: KeyGroup): boolean =>
      positions.length <= 128 && positions.reduce((sum, position) => sum + sizes[position], 0) <= 1_000_000;
    const flat = (all: KeyGroup[]): number[][] => all.flatMap((each) => each.positions.map((at) => [each.wave, at]));
    const batches = [...restoreBatches(groups, (position) => sizes[position])];
    assert.deepEqual(flat(batches), flat(groups));
    for (const batch of batches) assert.ok(batch.positions.length === 1 || (batch.positions.length > 1 && fits(batch)));
    for (const { positions } of groups.filter(fits)) {
      assert.ok(batches.some((batch) => positions.every((position) => batch.positions.includes(position))));
    }
  }, 200);
});
