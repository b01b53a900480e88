import assert from "node:assert/strict";
import { startKine } from "../rig/kine.ts";
import { quorate } from "../rig/quorate.ts";
import { tempFolder } from "../rig/temp.ts";

Deno.test("kv reads from kine, and says that it cannot write", async () => {
  using folder = tempFolder();
  await using kine = await startKine({ socket: folder.file("kine.sock"), refusesKeysOnly: true });
  const names = Array.from({ length: 300 }, (_, index) => `pods/${index % 2 ? "a" : "b"}-${1000 + index}`).sort();
  for (const name of names) kine.put(`/registry/${name}`, `value of ${name}`);
  const kv = (...args: string[]) =>
    quorate(["kv", ...args, "--key-prefix", "/registry", ...kine.quorateFlags], { stdin: "x" });

  assert.equal((await kv("get", names[0])).stdout, `value of ${names[0]}`);
  assert.equal((await kv("list", "pods/", "--keys-only")).stdout, `${names.join("\n")}\n`);
  assert.equal((await kv("list", "pods/b", "--limit", "1")).stdout, "pods/b-1000\tvalue of pods/b-1000\n");
  assert.equal((await kv("list", "pods/b", "--count")).stdout, "150\n");
  assert.equal((await kv("list", "--count")).stdout, "301\n");
  for (const verb of ["put", "delete"]) {
    const result = await kv(verb, names[0]);
    assert.equal(result.code, 5);
    assert.match(result.stderr, /kine/);
  }
  assert.ok(!kine.calls.includes("Txn"));
});

Deno.test("kv refuses a command line that could mean something else", async () => {
  const cases: [string[], RegExp][] = [
    [["delete", "/a", "--recursive"], /--expect-count/],
    [["delete", "", "--key-prefix", "/registry", "--recursive", "--expect-count", "3"], /key is empty/],
    [["delete", "/a", "--recursive", "--expect-count", "1", "--if-revision", "2"], /for one key/],
    [["get", "/registry/pods/a", "--key-prefix", "/registry"], /already starts with --key-prefix/],
    [["get", "a\\b", "--escaped"], /bad escape/],
    [["list", "--encryption-report", "--limit", "5"], /every value/],
  ];
  await using kine = await startKine();
  for (const [args, message] of cases) {
    const result = await quorate(["kv", ...args, ...kine.quorateFlags]);
    assert.equal(result.code, 2, result.stderr);
    assert.match(result.stderr, message);
  }
  assert.deepEqual(kine.calls, []);
});
