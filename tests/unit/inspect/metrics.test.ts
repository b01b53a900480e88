import assert from "node:assert/strict";
import { QuorateError } from "../../../lib/core/errors.ts";
import { findAndReadMetrics } from "../../../lib/workflows/cluster-metrics.ts";
import { silentLogger } from "../../../lib/sys/log.ts";
import { abortable } from "../../../lib/sys/time.ts";

const read = (find) => findAndReadMetrics(find, { signal: new AbortController().signal, remainingMs: 2 }, silentLogger);

Deno.test("a source of endpoints that is down or silent gives the figures of an unreachable cluster", async () => {
  const down = () => Promise.reject(new QuorateError("unavailable", "refused"));
  const silent = (signal) => abortable(new Promise(() => {}), signal);
  for (const find of [down, silent]) {
    const raised = (await read(find)).filter(({ value }) => value !== 0).map(({ name, labels }) => [name, labels]);
    assert.deepEqual(raised, [["quorate_cluster_state", { state: "unreachable" }]]);
  }
});

Deno.test("a source that refuses the token is still an error", async () => {
  await assert.rejects(read(() => Promise.reject(new QuorateError("denied", "bad token"))), /bad token/);
});
