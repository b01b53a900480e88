// @plan etcd=3.7 seconds=34 cores=0.35
import assert from "node:assert/strict";
import { startKine } from "../../rig/kine.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { spawn } from "../../rig/process.ts";
import { quorate, quorateBinary, spawnQuorate } from "../../rig/quorate.ts";
import { tempFolder } from "../../rig/temp.ts";

const NOBODY = 65534;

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
      assert.deepEqual([role, clientUrls, lag], ["kine", [kine.url], null]);
      assert.match(version, /^3\.\d+\.\d+$/);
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
      kine.child.freeze();
      const result = await run("health", "--timeout", "2s");
      assert.deepEqual([result.code, result.json().state], [4, "unreachable"]);
    });
  });
}

namespaceTest("a user who may not open the socket is told what to add, and that works", async () => {
  using folder = tempFolder();
  const socket = folder.file("kine.sock");
  await using kine = await startKine({ socket });
  const cache = folder.file("cache");
  Deno.mkdirSync(cache);
  Deno.chownSync(cache, NOBODY, NOBODY);
  const asService = (capability: string, groups: string, ...args: string[]) => {
    const caps = ["inh", "ambient"].map((set) => `--${set}-caps=+dac_read_search,+${capability}`);
    const user = [`--reuid=${NOBODY}`, `--regid=${NOBODY}`, groups, "--pdeathsig=KILL", ...caps];
    const env = { HOME: undefined, CACHE_DIRECTORY: cache, QUORATE_PRESET: "none" };
    return spawn("setpriv", [...user, quorateBinary(), ...args], { env, cwd: "/" });
  };
  const proxy = ["proxy", "--listen=127.0.0.1:0", `--state-dir=${cache}`, ...kine.quorateFlags];
  await using refused = asService("dac_read_search", "--clear-groups", ...proxy);
  await refused.waitForLog(/systemctl edit quorate.*AmbientCapabilities=CAP_DAC_OVERRIDE and CapabilityBoundingSet=/);
  const health = ["health", ...kine.quorateFlags];
  assert.equal((await asService("dac_override", "--clear-groups", ...health).exit).code, 0);

  // Konnectivity's socket has this mode.
  Deno.chmodSync(socket, 0o770);
  for (const flags of [health, ["health", "--egress-proxy", `grpc+unix://${socket}`]]) {
    const { code, stderr } = await asService("dac_read_search", "--clear-groups", ...flags).exit;
    assert.equal(code, 7, stderr);
    assert.match(stderr, /the line SupplementaryGroups=0/);
  }
  assert.equal((await asService("dac_read_search", "--groups=0", ...health).exit).code, 0);
});
