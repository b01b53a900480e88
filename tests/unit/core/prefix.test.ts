import assert from "node:assert/strict";
import * as fc from "fast-check";
import { prefixOf, PrefixSizes } from "../../../lib/core/prefix.ts";
import { holds } from "../../rig/fuzz.ts";

Deno.test("keys are grouped by resource", () => {
  const keys = ["/registry/events/ns/a", "/registry/example.com/widgets/ns/a", "/fill/001", "job-17", "7"];
  assert.deepEqual(
    keys.map((key) => prefixOf(key)),
    ["/registry/events/", "/registry/example.com/widgets/", "/fill/", "job-", "7"],
  );
});

Deno.test("a base and a depth choose the folder", () => {
  const cases: [string, number | undefined, string][] = [
    ["/", undefined, "/registry/events/"],
    ["/registry/events/", undefined, "/registry/events/ns/"],
    ["/registry/events", undefined, "/registry/events/ns/"],
    ["/registry/events/ns/", undefined, "/registry/events/ns/"],
    ["", 1, "/registry/"],
    ["/registry/", 2, "/registry/events/ns/"],
    ["", 9, "/registry/events/ns/"],
  ];
  for (const [base, depth, prefix] of cases) assert.equal(prefixOf("/registry/events/ns/a", { base, depth }), prefix);
});

Deno.test("a prefix lies between the base and the key, and is never empty", async () => {
  const text = (minLength: number) => fc.string({ unit: fc.constantFrom(..."/a.1\n\xff"), minLength });
  await holds(fc.tuple(text(0), text(1), fc.option(fc.integer({ min: 1, max: 4 }))), ([base, rest, depth]) => {
    const prefix = prefixOf(base + rest, { base, depth: depth ?? undefined });
    return prefix !== "" && prefix.startsWith(base) && (base + rest).startsWith(prefix);
  });
});

Deno.test("too many prefixes are counted together, each key always in the same place", () => {
  const sizes = new PrefixSizes();
  const keys = Array.from({ length: 60_000 }, (_, index) => `/jobs/${index}/state`);
  const places = keys.map((key) => sizes.of(key));
  assert.ok(keys.every((key, index) => sizes.of(key) === places[index]));
  assert.equal(sizes.largestFirst().length, 50_001);
});
