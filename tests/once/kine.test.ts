import assert from "node:assert/strict";
import { startKine } from "../rig/kine.ts";
import { quorate, spawnQuorate } from "../rig/quorate.ts";
import { tempFolder } from "../rig/temp.ts";

for (const transport of ["TCP", "a Unix socket"]) {
  Deno.test(`looking at kine over ${transport}`, async (t) => {
    using folder = tempFolder();
    await using kine = await startKine(transport === "TCP" ? {} : { socket: folder.file("kine.sock") });
    const run = (...args: string[]) => quorate([...args, "--json", ...kine.quorateFlags]);

    await t.step("its leader of 0 is not a loss of quorum", async () => {
      const result = await run("health", "--key-prefix", "/registry");
      const { state, canLose, kine: isKine, healthKey } = result.json();
      assert.deepEqual([result.code, state, canLose, isKine, healthKey.readable], [0, "healthy", 0, true, true]);
    });

    await t.step("status shows the endpoint, not the invented member's URL", async () => {
      const result = await run("status");
      const [{ role, version, clientUrls, lag }] = result.json().members;
      assert.deepEqual([result.code, result.stderr], [0, ""]);
      assert.deepEqual([role, version, clientUrls, lag], ["kine", "3.6.11", [kine.url], null]);
    });

    await t.step("wait returns once it is back", async () => {
      await kine.stop();
      await using waiting = spawnQuorate(["wait", ...kine.quorateFlags]);
      assert.equal((await run("health")).json().state, "unreachable");
      assert.ok(waiting.running);
      await kine.start();
      assert.equal((await waiting.exit).code, 0, waiting.log());
    });

    if (transport !== "TCP") return;
    await t.step("commands that it cannot serve say so", async () => {
      const looks = ["member list", "member id kine", "endpoints", "doctor", "wait --member kine"];
      for (const words of [...looks, "maintenance list", "maintenance end kine", "leader", "recover plan"]) {
        const result = await run(...words.split(" "));
        assert.equal(result.code, 5, words);
        assert.match(result.json().error.message, /is kine/);
      }
    });

    await t.step("one that stops answering is unreachable, within a short --timeout too", async () => {
      kine.silent = true;
      const result = await run("health", "--timeout", "2s");
      assert.deepEqual([result.code, result.json().state], [4, "unreachable"]);
    });
  });
}
