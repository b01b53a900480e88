import assert from "node:assert/strict";
import { dirname, join } from "node:path";
import { bundle, programFiles, ROOT, WHOLE } from "../../scripts/build/bundle.ts";
import { tempFolder } from "../rig/temp.ts";

const countUsing = (code: string) => code.match(/\busing [\w$]+ ?=/g)?.length ?? 0;

Deno.test("the bundle", async (t) => {
  using folder = tempFolder();
  const entry = await bundle(folder.file("first"));
  const path = join(dirname(entry), WHOLE);
  const files = await programFiles(entry);
  const code = files.map(([, text]) => text).join("\n");

  await t.step("keeps every `using` of the source, and so releases what the source does", () => {
    const { sources, sourcesContent } = JSON.parse(Deno.readTextFileSync(`${path}.map`));
    const isOurs = (_, index) => join(dirname(path), sources[index]).startsWith(join(ROOT, "lib/"));
    const inSource = countUsing(sourcesContent.filter(isOurs).join("\n"));
    assert.ok(inSource > 50, `only ${inSource} were found`);
    assert.equal(countUsing(Deno.readTextFileSync(path)), inSource);
    assert.equal(countUsing(code), 2 * inSource);
  });

  await t.step("loads no node: module for --version", () => {
    const texts = new Map(files);
    const read = new Set(["main.js"]);
    for (const name of read) {
      for (const [, next] of texts.get(name).matchAll(/(?:from|^import) "\.\/(.*)";/gm)) read.add(next);
    }
    assert.ok(read.size > 1);
    for (const name of read) assert.doesNotMatch(texts.get(name), /from "node:/, name);
  });

  await t.step("is the same wherever it is built, and names no folder of the machine", async () => {
    assert.ok(JSON.stringify(files) === JSON.stringify(await programFiles(await bundle(folder.file("second")))));
    assert.ok(!code.includes("/npm/"));
  });
});
