import assert from "node:assert/strict";
import { dirname, join } from "node:path";
import { bundle, ROOT } from "../scripts/build/bundle.ts";
import { tempFolder } from "./rig/temp.ts";

const countUsing = (code: string) => code.match(/\busing [\w$]+ ?=/g)?.length ?? 0;

Deno.test("the bundle", async (t) => {
  using folder = tempFolder();
  const path = await bundle(folder.file("first"));
  const code = Deno.readTextFileSync(path);

  await t.step("keeps every `using` of the source, and so releases what the source does", () => {
    const { sources, sourcesContent } = JSON.parse(Deno.readTextFileSync(`${path}.map`));
    const isOurs = (_, index) => join(dirname(path), sources[index]).startsWith(join(ROOT, "lib/"));
    const inSource = countUsing(sourcesContent.filter(isOurs).join("\n"));
    assert.ok(inSource > 50, `only ${inSource} were found`);
    assert.equal(countUsing(code), inSource);
  });

  await t.step("is the same wherever it is built, and names no folder of the machine", async () => {
    assert.ok(code === Deno.readTextFileSync(await bundle(folder.file("second"))));
    assert.ok(!code.includes("/npm/"));
  });
});
