import assert from "node:assert/strict";
import { unmistakableId } from "../../../lib/core/member.ts";
import { NOTE_FORMAT } from "../../../lib/members/replacement-note.ts";

const parse = (text: string) => NOTE_FORMAT.tryDecode(new TextEncoder().encode(text));

Deno.test("a version-1 note is read, and anything else counts as none", () => {
  const sample = '{"version":1,"clusterId":"cdf818194e3a8c32","reference":"cp2"}';
  assert.deepEqual(parse(sample), { clusterId: "cdf818194e3a8c32", reference: "cp2" });
  const cut = Array.from(sample, (_, length) => sample.slice(0, length));
  for (const text of [...cut, "null", "[]", '{"version":1}', sample.replace(":1,", ":2,")]) {
    assert.equal(parse(text), undefined, text);
  }
});

Deno.test("a short name made of hex digits is not taken for an absent ID", () => {
  const references = ["db1", "cafe", "0x1F", " 08E9E05C52164694 ", "1".repeat(17), undefined];
  assert.deepEqual(references.map(unmistakableId), [
    undefined,
    undefined,
    "1f",
    "8e9e05c52164694",
    undefined,
    undefined,
  ]);
});
