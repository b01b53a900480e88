import assert from "node:assert/strict";
import { isAtLeast, knownFaults } from "../../../lib/core/etcd-version.ts";

Deno.test("versions compare by number, part by part", () => {
  const ascending = ["0", "3.4.45", "3.5.3", "3.5.30", "3.6", "3.6.1", "3.7.0-rc.1", "3.10.0", "4.0.0"];
  for (const [i, a] of ascending.entries()) {
    for (const [j, b] of ascending.entries()) assert.equal(isAtLeast(a, b), i >= j, `${a} ${b}`);
  }
});

Deno.test("a fault is known up to the release that fixes it, in that series only", () => {
  const cases: [string, number, string?, ("defrag" | "force-new-cluster")?][] = [
    ["3.5.2", 12, "3.5.33"],
    ["3.5.16", 10, "3.5.33"],
    ["3.5.16", 2, "3.5.23", "defrag"],
    ["3.5.22", 1, "3.5.23", "defrag"],
    ["3.5.23", 0, undefined, "defrag"],
    ["3.5.24", 1, "3.5.25", "force-new-cluster"],
    ["3.5.30", 2, "3.5.33"],
    ["3.5.33", 0],
    ["3.6.0", 6, "3.6.14"],
    ["3.6.4", 1, "3.6.5", "defrag"],
    ["3.6.14", 0],
    ["3.7.0", 1, "3.7.1"],
    ["3.7.1", 0],
    ["3.4.23", 2, "3.4.38", "defrag"],
    ["3.4.38", 0],
    ["", 0],
  ];
  for (const [version, count, fixedIn, during] of cases) {
    const faults = knownFaults(version, during);
    assert.deepEqual([faults?.message.split("; it ").length ?? 0, faults?.fixedIn], [count, fixedIn], version);
  }
});
