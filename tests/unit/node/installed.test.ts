import assert from "node:assert/strict";
import { programBeside } from "../../../lib/etcd/installed.ts";
import { tempFolder } from "../../rig/temp.ts";

Deno.test("a link beside etcd counts only in a folder that nobody else can write", async () => {
  using folder = tempFolder();
  const [etcd, tool] = ["bin/etcd", "tools/etcdutl"].map((name) => folder.write(name, "", 0o755));
  Deno.chmodSync(folder.file("tools"), 0o755);
  Deno.symlinkSync(tool, folder.file("bin/etcdutl"));
  for (const [mode, expected] of [[0o755, Deno.realPathSync(tool)], [0o775], [0o777], [0o1777]]) {
    Deno.chmodSync(folder.file("bin"), mode);
    assert.equal(await programBeside(etcd, "etcdutl"), expected, mode.toString(8));
  }
});
