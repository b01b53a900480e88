// What the first release promised. `deno run -A tests/released/release.ts` writes release.json from that commit's build.
import assert from "node:assert/strict";
import { dirname, join } from "node:path";
import { loadCommands } from "../../lib/cli/catalog.ts";
import { flagName, variableName } from "../../lib/cli/flags.ts";
import { globalFlags } from "../../lib/cli/global-flags.ts";
import { releasedBinary, RELEASES } from "../../scripts/tools/released.ts";
import { takeTour, type Tour } from "./tour.ts";

export interface Release extends Tour {
  /** By command, with "" for those of every command. Each is `--flag VALUE VARIABLE default`, with - for none. */
  flags: Record<string, string[]>;
}

export const RECORDED = new URL("release.json", import.meta.url);

/** docs/changelog.md has the upgrade step for each. */
const NEW_DEFAULTS: Record<string, string> = { "--balance": "nearest" };

export function flagsOfRelease(binary: string): Release["flags"] {
  const reference = Deno.readTextFileSync(join(dirname(binary), "commands.md"));
  const flags = reference.split(/^### /m).map((section, index) => [
    index === 0 ? "" : section.split("\n")[0],
    [...section.matchAll(/^\| `(--[\w-]+) ?([^`]*)`(.*)/gm)].map(([, flag, value, rest]) =>
      [flag, value.replaceAll("\\", ""), /^ *\| `(QUORATE_\w+)`/.exec(rest)?.[1], /; default: `(.*?)`/.exec(rest)?.[1]]
        .map((part) => part || "-").join(" ")
    ),
  ]);
  return Object.fromEntries(flags);
}

export async function describeRelease(binary: string): Promise<Release> {
  return { flags: flagsOfRelease(binary), ...await takeTour(binary) };
}

export async function assertFlagsKept(released: Release["flags"]): Promise<void> {
  const commands = await loadCommands();
  assert.ok(Object.values(released).flat().length > 150);
  for (const [name, promised] of Object.entries(released)) {
    const own = name === "" ? {} : commands.find((each) => each.name === name)?.command.flags;
    assert.ok(own, name);
    const flags = { ...globalFlags, ...own };
    for (const line of promised) {
      const [spelling, value, variable, ...words] = line.split(" ");
      const [key, flag] = Object.entries(flags).find(([key]) => flagName(key) === spelling) ??
        assert.fail(`${name} ${line}`);
      assert.equal(flag.placeholder !== undefined, value !== "-", `${name} ${line}`);
      assert.equal(flag.fallback ?? "-", NEW_DEFAULTS[spelling] ?? words.join(" "), `${name} ${line}`);
      if (variable !== "-") assert.equal(flag.fromEnv && variableName(key), variable);
      if (value.includes("|")) { for (const choice of value.split("|")) flag.read([choice]); }
    }
  }
}

/** A field that was null may have a value now. */
export function lostFacts(promised: Tour["outputs"], present: Tour["outputs"]): string[] {
  return Object.entries(promised).flatMap(([line, facts]) => {
    const now = present[line];
    const kept = (fact: string): boolean =>
      now.includes(fact) || (fact.endsWith(": null") && now.some((other) => other.startsWith(fact.slice(0, -4))));
    return facts.filter((fact) => !kept(fact)).map((fact) => `${line}: ${fact}`);
  });
}

if (import.meta.main) {
  Deno.writeTextFileSync(
    RECORDED,
    `${JSON.stringify(await describeRelease((await releasedBinary(RELEASES[0]))!), null, 2)}\n`,
  );
}
