// @plan etcd=3.7 seconds=12 cores=0.35
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { startCluster } from "../../rig/cluster.ts";
import { assertProxies } from "../../rig/installed.ts";
import { quorateBinary } from "../../rig/quorate.ts";
import { tempFolder } from "../../rig/temp.ts";

Deno.test("the one file runs alone", async (t) => {
  await using cluster = await startCluster({ size: 1, tls: true });
  using folder = tempFolder();
  const binary = folder.write("node/quorate", await Deno.readFile(quorateBinary()), 0o755);

  await t.step("from an empty folder, with an empty environment", async () => {
    await assertProxies(cluster, ["env", "-i", "./quorate"], { cwd: folder.file("node") });
    assert.deepEqual(readdirSync(folder.file("node")), ["quorate"]);
  });

  await t.step("among the files and settings of other Deno and Node.js programs", async () => {
    const trap = folder.write("work/trap.cjs", "process.exit(99);");
    for (const name of ["deno.json", "package.json", "deno.lock", "tsconfig.json", ".npmrc"]) {
      for (const place of ["work", "node", "."]) folder.write(`${place}/${name}`, "{ not valid");
    }
    const before = readdirSync(folder.file("work"));
    const log = await assertProxies(cluster, [binary], {
      cwd: folder.file("work"),
      env: {
        // The offline build keeps its program below this, so a search for files upward from there finds them too.
        QUORATE_CACHE_DIR: folder.file("node"),
        DENO_DIR: folder.file("work/deno-dir"),
        DENO_CERT: folder.file("no-such-ca.pem"),
        DENO_TLS_CA_STORE: "nonsense",
        DENO_V8_FLAGS: "--no-such-flag",
        DENO_COVERAGE_DIR: folder.file("work/coverage"),
        DENO_AUDIT_PERMISSIONS: folder.file("work/audit"),
        NODE_OPTIONS: `--require ${trap}`,
        NODE_EXTRA_CA_CERTS: folder.file("no-such-ca.pem"),
      },
    });
    assert.doesNotMatch(log, /deno|node_|v8|package\.json/i);
    assert.deepEqual(readdirSync(folder.file("work")), before);
  });
});
