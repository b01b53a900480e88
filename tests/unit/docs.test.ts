import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { repositoryRoot } from "../../scripts/tools/store.ts";
import { FENCED, manualPages } from "../rig/manual.ts";

/** As GitHub makes them: a repeated heading gets -1, -2 and so on. */
function anchorsIn(text: string): string[] {
  const slugs = [...text.replace(FENCED, "").matchAll(/^#+ (.*)/gm)]
    .map(([, heading]) => heading.toLowerCase().replace(/[^\p{L}\p{N}_ -]/gu, "").replaceAll(" ", "-"));
  return slugs.map((slug, index) => {
    const earlier = slugs.slice(0, index).filter((other) => other === slug).length;
    return earlier ? `${slug}-${earlier}` : slug;
  });
}

function brokenLinks(pages: Map<string, string>): string[] {
  return [...pages].flatMap(([page, text]) =>
    [...text.replace(FENCED, "").replace(/`[^`\n]*`/g, "").matchAll(/\]\((?![a-z]+:)([^)\s]+)/g)].filter(([, link]) => {
      const [path, anchor] = link.split("#");
      const target = path ? join(dirname(page), path) : page;
      return anchor ? !anchorsIn(pages.get(target) ?? "").includes(anchor) : !existsSync(join(repositoryRoot, target));
    }).map(([, link]) => `${page}: ${link}`)
  );
}

Deno.test("every relative link and anchor in the manual resolves", () => {
  assert.deepEqual(brokenLinks(manualPages()), []);
});

Deno.test("a missing page and a missing heading are noticed", () => {
  const text = "# It's `here`\n[a](#its-here) [b](#gone) [c](gone.md) [d](../README.md) [e](https://example.com)";
  assert.deepEqual(brokenLinks(new Map([["docs/x.md", text]])), ["docs/x.md: #gone", "docs/x.md: gone.md"]);
});
