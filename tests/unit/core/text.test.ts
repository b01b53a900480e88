import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import * as fc from "fast-check";
import { isKind, QuorateError, systemReason } from "../../../lib/core/errors.ts";
import { decodeText, plural, printable, printableJson, quote, shellWord } from "../../../lib/core/text.ts";
import { holds } from "../../rig/fuzz.ts";
import { mustRun } from "../../rig/process.ts";

const hostile = fc.string({ unit: fc.constantFrom(..."a é'\"\\$`!*~#;{,}\n\r\t\x1b\x7f\x9b\u202e\u2028\u2066😀") });
const STEERING = /[\p{Cc}\u2028\u202e\u2066]/u;

Deno.test("nothing printable can steer a terminal", async () => {
  assert.equal(printable("é\x1b[2J\u202e😀"), "é\\x1b[2J\\u202e😀");
  assert.equal(quote("x".repeat(121)), `"${"x".repeat(120)}…"`);
  await holds(hostile, (text) => {
    assert.doesNotMatch(printable(text) + quote(text) + printableJson({ text }), STEERING);
    assert.equal(JSON.parse(printableJson(text)), text);
  });
});

Deno.test("a real shell reads a shell word back unchanged", async () => {
  const texts = await fc.sample(hostile, { seed: 20, numRuns: 500 });
  for (const shell of ["sh", "bash"]) {
    const { stdout } = await mustRun(shell, ["-c", `printf '%s\\0' ${texts.map(shellWord).join(" ")}`]);
    assert.deepEqual(stdout.split("\0").slice(0, -1), texts);
  }
});

Deno.test("text reads alike however an editor saved it", () => {
  const marked = "\ufeffé\r\nb\rc\n";
  const forms = [Buffer.from(marked), Buffer.from(marked, "utf16le"), Buffer.from(marked, "utf16le").swap16()];
  for (const bytes of forms) assert.equal(decodeText(bytes), "é\nb\nc\n");
  assert.equal(decodeText(new Uint8Array()), "");
});

Deno.test("words for messages", () => {
  assert.deepEqual([plural(1, "key"), plural(0, "proxy", "proxies")], ["1 key", "0 proxies"]);
  assert.equal(systemReason(new Error("Permission denied (os error 13): open 'x'")), "permission denied");
  assert.deepEqual([new QuorateError("denied", ""), new Error()].map((e) => isKind(e, "usage", "denied")), [
    true,
    false,
  ]);
});
