import assert from "node:assert/strict";
import { Distance } from "../../../lib/proxy/failover/distance.ts";
import { measureAtFirst } from "../../../lib/proxy/probe/distance.ts";
import { until } from "../../rig/wait.ts";

Deno.test("slow first pings neither hold a probe up nor decide how far a member is", async () => {
  const first = Promise.withResolvers();
  const answers = [first.promise, 50, 50];
  const client = { connected: true, roundTripMs: () => Promise.resolve(answers.shift() ?? 1) };
  const backend = { client, distance: new Distance(), endpoint: {}, host: { tunnels: () => true } };
  await measureAtFirst(backend, new AbortController().signal);
  assert.equal(backend.distance.roundTripMs, undefined);
  first.resolve(500);
  await until("the later pings", () => backend.distance.roundTripMs === 1);
});
