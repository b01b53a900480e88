// The README and the pages under docs/, taken apart.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { repositoryRoot } from "../../scripts/tools/store.ts";

export interface ShellBlock {
  page: string;
  script: string;
  /** The arguments of each call of quorate, with the shell's variables unexpanded. */
  calls: string[][];
  /** Its first call of quorate, or else its first line. */
  title: string;
}

export const FENCED = /^( *)```(\w*)\n([^]*?)^\1```$/gm;

/** The text of each page, by its path in the repository. */
export function manualPages(): Map<string, string> {
  const docs = (readdirSync(join(repositoryRoot, "docs"), { recursive: true }) as string[]).filter((name) =>
    name.endsWith(".md")
  ).sort();
  const paths = ["README.md", ...docs.map((name) => `docs/${name}`)];
  return new Map(paths.map((path) => [path, Deno.readTextFileSync(join(repositoryRoot, path))]));
}

function callsIn(script: string): string[][] {
  const code = script.replaceAll("\\\n", " ").replace(/(^|\s)#.*/g, "");
  const call =
    /(?:^|[(;|&!]|\b(?:if|then|else|do|while|until|exec|sudo) )\s*quorate((?: +(?:"[^"]*"|'[^']*'|[^\s"'|&;<>)])+)+)/gm;
  return [...code.matchAll(call)].map(([, rest]) =>
    rest.match(/(?:"[^"]*"|'[^']*'|\S)+/g)!.map((word) => word.replace(/["']/g, ""))
  );
}

export function shellBlocks(page: string, text: string): ShellBlock[] {
  return [...text.matchAll(FENCED)].filter((match) => /^(sh|bash|shell)$/.test(match[2])).map(([, indent, , body]) => {
    const script = body.replace(new RegExp(`^${indent}`, "gm"), "");
    const calls = callsIn(script);
    return { page, script, calls, title: calls.length ? `quorate ${calls[0].join(" ")}` : script.split("\n")[0] };
  });
}
