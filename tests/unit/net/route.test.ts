import assert from "node:assert/strict";
import { directRoute } from "../../../lib/net/route.ts";
import { until } from "../../rig/wait.ts";

Deno.test("a dial that is given up just as it succeeds is closed", async () => {
  using listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  let [accepted, ended, givenUp] = [0, 0, 0];
  (async () => {
    for await (const connection of listener) {
      accepted++;
      connection.read(new Uint8Array(1)).catch(() => {}).finally(() => (connection.close(), ended++));
    }
  })();
  for (let round = 0; round < 100; round++) {
    const dial = new AbortController();
    const dials = Array.from({ length: 10 }, () => directRoute.stream(listener.addr, dial.signal));
    setTimeout(() => dial.abort(), round % 3);
    // The kernel finishes the dials while the timer falls due.
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, round % 4);
    await Promise.all(dials.map((each) => each.then((stream) => stream.close(), () => givenUp++)));
  }
  assert.ok(givenUp > 0);
  await until("each connection to end", () => ended === accepted, { detail: () => `${accepted - ended} are open` });
});
