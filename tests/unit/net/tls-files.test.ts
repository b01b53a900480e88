import assert from "node:assert/strict";
import { TlsFiles, TlsReloader } from "../../../lib/net/tls-files.ts";
import { silentLogger } from "../../../lib/sys/log.ts";
import { createAuthority } from "../../rig/pki.ts";
import { tempFolder } from "../../rig/temp.ts";

Deno.test("a file that is rewritten in place is reloaded, although its size and times are as before", async () => {
  using folder = tempFolder();
  const pems: string[] = [];
  for (const name of ["a", "b"]) pems.push(Deno.readTextFileSync((await createAuthority(folder.path, name)).cert));
  const cacert = folder.write("ca.crt", pems[0]);
  const reloader = new TlsReloader(await TlsFiles.load({ cacert }), silentLogger);
  for (const index of [1, 0, 1, 0]) {
    Deno.writeTextFileSync(cacert, pems[index].padEnd(2000, "\n"));
    Deno.utimeSync(cacert, 1000, 1000);
    assert.equal(await reloader.check(false), true);
    assert.equal(reloader.files.current.ca!.trim(), pems[index].trim());
    assert.equal(await reloader.check(false), false);
  }
});
