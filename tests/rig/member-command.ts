import assert from "node:assert/strict";
import type { Cluster } from "./cluster.ts";
import { quorate } from "./quorate.ts";

// etcd's own check costs 5 s a change, and without it every refusal is quorate's.
export const UNCHECKED = ["--strict-reconfig-check=false"];

/** Runs `quorate member …` on the cluster, and checks its exit code and its log. */
export function memberCommand(cluster: Cluster) {
  return async (code: number, args: string[], message?: RegExp) => {
    const result = await quorate(["member", args[0], ...cluster.quorateFlags, ...args.slice(1)]);
    assert.equal(result.code, code, result.stderr);
    if (message) assert.match(result.stderr, message);
    return result;
  };
}
