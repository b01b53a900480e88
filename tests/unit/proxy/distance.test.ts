import assert from "node:assert/strict";
import { Distance } from "../../../lib/proxy/failover/distance.ts";
import { FIRST_PINGS, measureDistance } from "../../../lib/proxy/probe/distance.ts";

Deno.test("one slow first ping does not decide how far a member is", async () => {
  const [now, delays] = [performance.now, [500, 1]];
  let clockMs = 0;
  const roundTripMs = () => {
    const ms = delays.shift() ?? 1;
    clockMs += ms;
    return Promise.resolve(ms);
  };
  const backend = { distance: new Distance(), endpoint: {}, host: { tunnels: () => true } };
  performance.now = () => clockMs;
  await measureDistance(
    { ...backend, client: { connected: true, roundTripMs } },
    new AbortController().signal,
    FIRST_PINGS,
  )
    .finally(() => performance.now = now);
  assert.equal(backend.distance.roundTripMs, 1);
});
