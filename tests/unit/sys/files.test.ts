import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { readdirSync } from "node:fs";
import { readInput, readSecret, statIfExists, writeAll, writeAtomic } from "../../../lib/sys/files.ts";
import { tempFolder } from "../../rig/temp.ts";

Deno.test("an input is read whole up to its limit, and refused past it", async () => {
  using folder = tempFolder();
  const bytes = randomBytes(200_000);
  const path = folder.write("input", bytes);
  assert.deepEqual(await readInput(path, "it", bytes.length), bytes);
  const cases = [[path, /over the limit/], ["/dev/zero", /over the limit/], [folder.path, /directory/], [
    `${path}s`,
    /check the path/,
  ]];
  for (const [bad, message] of cases) {
    await assert.rejects(readInput(bad, "it", bytes.length - 1), { kind: "usage", message });
  }
  assert.equal(await statIfExists(`${path}/below`), undefined);
});

Deno.test("a secret is one line, and never appears in an error", async () => {
  using folder = tempFolder();
  assert.equal(await readSecret(folder.write("a", "\ufeff two words \r\n\r\n"), "it"), "two words");
  await assert.rejects(readSecret(folder.write("b", " \n"), "it"), /is empty/);
  await assert.rejects(readSecret(folder.write("c", "hunter2\rhunter3"), "it"), {
    message: /^(?!.*hunter).*one line only/,
  });
});

Deno.test("an atomic write replaces the file, is private by default, and leaves nothing behind", async () => {
  using folder = tempFolder();
  const path = folder.write("file", "old", 0o644);
  using reader = Deno.openSync(path);
  await writeAtomic(path, "newer");
  assert.deepEqual([Deno.readTextFileSync(path), Deno.statSync(path).mode! & 0o777], ["newer", 0o600]);
  assert.equal(reader.statSync().size, 3, "an open reader keeps the old content");
  await writeAtomic(path, "", { mode: 0o640 });
  assert.equal(Deno.statSync(path).mode! & 0o777, 0o640);
  folder.write("folder/inside", "");
  await assert.rejects(writeAtomic(folder.file("folder"), "text"));
  assert.deepEqual(readdirSync(folder.path).sort(), ["file", "folder"]);
});

Deno.test("short writes are continued", async () => {
  const written: number[] = [];
  await writeAll({ write: (bytes) => Promise.resolve((written.push(bytes[0]), 1)) }, Uint8Array.of(1, 2, 3));
  assert.deepEqual(written, [1, 2, 3]);
});
