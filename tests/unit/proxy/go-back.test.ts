import assert from "node:assert/strict";
import { setImmediate as nextTurn } from "node:timers/promises";
import { keepNearest } from "../../../lib/proxy/drain/go-back.ts";
import { choose } from "../../../lib/proxy/failover/routing.ts";
import { silentLogger } from "../../../lib/sys/log.ts";

Deno.test("the way back waits for a reservation, is taken once a minute, and follows no client's detour", async () => {
  const told = new Set();
  const [near, far] = [["near", 1], ["far", 20]].map(([member, roundTripMs]) => {
    const backend = { name: member, endpoint: {}, links: [{ calls: {}, sayGoodbye: () => told.add(member) }] };
    return { backend, member, roundTripMs, healthy: true, answers: true, drained: false, wellForMs: Infinity, lot: 0 };
  });
  let wake;
  const pool = {
    options: { speaksEtcd: true },
    admitting: true,
    inUse: far.backend,
    candidates: () => [near, far],
    best: () => choose([near, far], "nearest", [near, far].find(({ backend }) => backend === pool.inUse)).backend,
    changed: () => new Promise((resolve) => wake = resolve),
  };
  const cluster = { reserved: true };
  const life = new AbortController();
  const running = keepNearest(pool, cluster, silentLogger, life.signal);
  const look = async () => {
    told.clear();
    await nextTurn(wake());
    return [pool.inUse.name, ...told];
  };

  assert.deepEqual(await look(), ["far"]);
  cluster.reserved = false;
  assert.deepEqual(await look(), ["near", "far"]);
  [near.answers, pool.inUse] = [false, far.backend];
  assert.deepEqual(await look(), ["far"]);
  near.answers = true;
  assert.deepEqual(await look(), ["far"]);
  life.abort();
  wake();
  await running;
});
