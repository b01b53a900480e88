import assert from "node:assert/strict";
import { commandNames, loadCommands } from "../../../lib/cli/catalog.ts";
import { readFlags } from "../../../lib/cli/flags.ts";
import { globalFlags } from "../../../lib/cli/global-flags.ts";
import { parseCommandLine } from "../../../lib/cli/parse.ts";
import { REFERENCE_FILE, renderReference } from "../../../scripts/reference.ts";

Deno.test("docs/commands.md is current", async () => {
  const current = Deno.readTextFileSync(REFERENCE_FILE) === await renderReference();
  assert.ok(current, "run: deno run -A scripts/reference.ts");
});

Deno.test("every help page has an example of its own command", async () => {
  const names = commandNames();
  for (const page of new Set(["", ...names.map((name) => name.split(" ")[0]), ...names])) {
    const text = await parseCommandLine([...page.split(" ").filter(Boolean), "--help"]);
    assert.match(text as string, new RegExp(`\\nExamples?:\\n(.*\\n)*.*quorate ${page}`), page);
  }
});

/** The arguments of the example's call of this command, up to the shell's next operator. */
function argumentsIn(example: string, name: string): string[] | undefined {
  const start = example.indexOf(`quorate ${name}`);
  if (start < 0) return undefined;
  const words = example.slice(start).match(/(?:"[^"]*"|'[^']*'|\$\([^)]*\)|[^\s"'|&;<>)])+|[|&;<>)]/g)!.slice(1);
  const end = words.findIndex((word) => /^[|&;<>)#]/.test(word));
  return words.slice(0, end < 0 ? undefined : end).map((word) => word.replace(/["']/g, ""));
}

Deno.test("every example is accepted by the parser", async () => {
  for (const { name, command } of await loadCommands()) {
    for (const example of command.examples) {
      const args = argumentsIn(example, name);
      // The value of a shell variable is not known here.
      if (!args || args.some((arg) => arg.includes("$"))) continue;
      await assert.doesNotReject(async () => {
        const parsed = await parseCommandLine(args);
        assert.ok(typeof parsed !== "string");
        readFlags({ ...globalFlags, ...command.flags }, parsed.given, {});
      }, example);
    }
  }
});

Deno.test("no command's flag hides a global one, and the dangerous ones have no variable", async () => {
  for (const { name, command } of await loadCommands()) {
    for (const [key, flag] of Object.entries(command.flags)) {
      assert.ok(!(key in globalFlags), `${name}: ${key}`);
      if (key === "force" || key === "removeSelf") assert.ok(!flag.fromEnv, `${name}: ${key}`);
    }
  }
});
