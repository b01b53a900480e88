// The licences of the code that quorate's file holds besides its own.
import { existsSync, readdirSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { WHOLE } from "../build/bundle.ts";

const RULE = "=".repeat(80);

/** The folders of the npm packages that the bundle has code from, by its source map. */
function bundledPackages(bundlePath: string): string[] {
  const { sources }: { sources: string[] } = JSON.parse(
    Deno.readTextFileSync(join(dirname(bundlePath), `${WHOLE}.map`)),
  );
  // Deno's cache is npm/REGISTRY/NAME/VERSION, where a registry may have a path, and a name a scope.
  const packageOf = (source: string): string[] =>
    resolve(dirname(bundlePath), source).match(/^.*\/npm\/.+?\/\d+\.\d+\.[^/]+/) ?? [];
  return [...new Set(sources.flatMap(packageOf))].filter((folder) => existsSync(join(folder, "package.json"))).sort();
}

function noticeOf(folder: string): string {
  const { name, version, license } = JSON.parse(Deno.readTextFileSync(join(folder, "package.json")));
  const files = readdirSync(folder).filter((file) => /^(licen[cs]e|copying|notice)/i.test(file)).sort();
  if (files.length === 0) throw new Error(`${name}@${version} is bundled, but has no licence file in ${folder}`);
  const texts = files.map((file) => Deno.readTextFileSync(join(folder, file)).replaceAll("\r\n", "\n").trimEnd());
  return [`${RULE}\n${name} ${version}${license ? ` (${license})` : ""}\n${RULE}`, ...texts].join("\n\n");
}

export function thirdPartyNotices(bundlePath: string): string {
  const packages = bundledPackages(bundlePath);
  if (packages.length === 0) throw new Error(`the source map names no npm package, so no notices can be made`);
  return [
    "quorate's file holds the software below, each under its own licence.",
    `${RULE}\nDeno ${Deno.version.deno} (MIT)\n${RULE}`,
    "Copyright the Deno authors. The licence is LICENSE.md in https://github.com/denoland/deno.\n" +
    "Deno itself holds V8 and Rust libraries, whose notices are not repeated here.",
    ...packages.map(noticeOf),
  ].join("\n\n") + "\n";
}
