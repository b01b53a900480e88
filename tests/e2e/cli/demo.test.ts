// @plan etcd=3.7 seconds=36 cores=0.6
import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { repositoryRoot, toolsFolder } from "../../../scripts/tools/store.ts";
import { spawn } from "../../rig/process.ts";
import { quorateBinary } from "../../rig/quorate.ts";
import { tempFolder } from "../../rig/temp.ts";
import { until } from "../../rig/wait.ts";

/** In a process group of its own, which is what a terminal's Ctrl-C signals. */
function startDemo(folder) {
  return spawn("setsid", [Deno.execPath(), "task", "demo"], {
    cwd: repositoryRoot,
    env: {
      TMPDIR: folder.path,
      QUORATE_BINARY: quorateBinary(),
      QUORATE_TEST_TOOLS: toolsFolder,
      DENO_DIR: Deno.env.get("DENO_DIR"),
    },
  });
}

async function assertCleanedUp(demo, folder) {
  const pids = [...demo.stdout().matchAll(/ pid (\d+)/g)].map((match) => match[1]);
  assert.equal(pids.length, 4);
  const alive = (pid) => existsSync(`/proc/${pid}`) && !/\) Z /.test(Deno.readTextFileSync(`/proc/${pid}/stat`));
  await until("the nodes and the frozen etcd to end", () => !pids.some(alive));
  assert.deepEqual(readdirSync(folder.path), []);
}

Deno.test("the demo shows a failover and cleans up", async () => {
  using folder = tempFolder();
  await using demo = startDemo(folder);
  const { code, stdout } = await demo.exit;
  assert.equal(code, 0, demo.log());
  const frozen = stdout.match(/Freezing (cp\d)/)[1];
  assert.match(stdout, /quorate node up --peers [^]*healthy: cluster \w+ has 3 of 3 voters up/);
  assert.match(stdout, new RegExp(`The proxy logged:\\n(.*\\n)*  .*${frozen}`));
  assert.match(stdout, /longest pause: [\d.]+m?s\.\nWrites acknowledged: [1-9]\d*\. Failed: \d+\. Lost: 0\./);
  await assertCleanedUp(demo, folder);
});

Deno.test("the demo cleans up on Ctrl-C, a frozen member too", async () => {
  using folder = tempFolder();
  await using demo = startDemo(folder);
  await demo.waitForLog("Freezing", { timeoutMs: 60_000 });
  Deno.kill(-demo.pid, "SIGINT");
  assert.equal((await demo.exit).code, 130, demo.log());
  await assertCleanedUp(demo, folder);
});
