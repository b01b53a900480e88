import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import * as fc from "fast-check";
import { QuorateError } from "../../../lib/core/errors.ts";
import { mergeAssignments, prepareEnvFile } from "../../../lib/members/env-file.ts";
import { tempFolder } from "../../rig/temp.ts";

const merge = (text: string) =>
  Buffer.from(mergeAssignments(Buffer.from(text, "latin1"), { A: "1" })).toString("latin1");

Deno.test("only our keys change", () => {
  const cases = [
    ["", 'A="1"\n'],
    ["B=2", "B=2\nA=1\n"],
    ["# etcd\nB=\n", "# etcd\nB=\nA=1\n"],
    ["[Member]\nETCD_B=2\n", "[Member]\nETCD_B=2\nA=1\n"],
    ['B=2\nC="3"\n', 'B=2\nC="3"\nA="1"\n'],
    ['B=2\nA="old"\n', "B=2\nA=1\n"],
    ["# A=old\n\nAB=it's\n  A = old\nC=caf\xe9\nA=again\n", "# A=old\n\nAB=it's\nA=1\nC=caf\xe9\n"],
    ["export A='old' # why\n", '# why\nexport A="1"\n'],
    ["B=2\r\nA=old\r\nC=3\r\n", "B=2\r\nA=1\nC=3\r\n"],
    ["B=2\rA=old\rC=3\r", "B=2\r\nA=1\nC=3\r"],
    ["\xef\xbb\xbfA=old\n", "A=1\n"],
    ["\xef\xbb\xbfB=2\n", "\xef\xbb\xbfB=2\nA=1\n"],
    ['A="x,\\"\ny"\nB=2\n', "A=1\nB=2\n"],
    ["A=x,\\\ny\nB=2\n", "A=1\nB=2\n"],
    ['B="x\nA=inside\n"\n', 'B="x\nA=inside\n"\nA="1"\n'],
    ["B=x\\\nA=inside\n", "B=x\\\nA=inside\nA=1\n"],
    ["B=x\\\n", "B=x\\\n\nA=1\n"],
    ["A=m1=http://a:1,m2=http://b:1\n", "A=1\n"],
    ["B=2\n[ -f /etc/more ] && . /etc/more\n", "B=2\n[ -f /etc/more ] && . /etc/more\nA=1\n"],
  ];
  for (const [before, after] of cases) {
    assert.equal(merge(before), after);
    assert.equal(merge(after), after);
  }
  assert.throws(() => merge('B=2\r\nC="x\n'), /after C= on line 2 is never closed/);
  for (
    const other of [
      "name: m1\n",
      '{\n  "name": "m1"\n}\n',
      "[Service]\nEnvironment=A=1\n",
      "---\n",
      "{}",
      "- a\n",
      "#!/bin/sh\nexec etcd\n",
    ]
  ) {
    assert.throws(() => merge(other), /not lines of NAME=value/);
  }
  assert.throws(() => merge("A=1 B=2\n"), /line of its own/);
  assert.throws(() => merge("\xff\xfeA\0=\0"), /UTF-16/);
});

Deno.test("any text is merged once and for all, or refused", async () => {
  const pieces = fc.constantFrom("A=", "B=", "export ", "x", " ", "#", '"', "'", "\\", "\n", "\r", "\xef\xbb\xbf", ";");
  await fc.assert(
    fc.property(fc.string({ unit: pieces, maxLength: 16 }), (text) => {
      let merged;
      try {
        merged = merge(text);
      } catch (error) {
        return assert.ok(error instanceof QuorateError);
      }
      assert.match(merged, /(^|\n)(export )?A=("1"|1)\n/);
      assert.equal(merge(merged), merged);
    }),
    { seed: 3, numRuns: 20_000 },
  );
});

Deno.test("the file keeps its mode and its link, and an unusable one is refused before anything is written", async () => {
  using folder = tempFolder();
  const real = folder.write("real", "B=2\n", 0o640);
  Deno.symlinkSync(real, folder.file("link"));
  await (await prepareEnvFile(folder.file("link"), { A: "1" }))!();
  assert.equal(Deno.readTextFileSync(real), "B=2\nA=1\n");
  assert.equal(Deno.statSync(real).mode! & 0o777, 0o640);
  assert.ok(Deno.lstatSync(folder.file("link")).isSymlink);
  assert.equal(await prepareEnvFile(real, { A: "1" }), undefined);

  Deno.symlinkSync(folder.file("nothing"), folder.file("dangling"));
  const cases: [string, RegExp][] = [
    [folder.path, /not a regular file/],
    [folder.file("dangling"), /link to nothing/],
    [folder.file("no", "file"), /folder does not exist/],
    [folder.write("big", "#".repeat(1_000_001)), /over the limit/],
  ];
  for (const [path, message] of cases) await assert.rejects(prepareEnvFile(path, { A: "1" }), message);
});
