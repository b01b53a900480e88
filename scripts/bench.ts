// Builds quorate and measures it beside its peers: deno task bench [case names] [--quick]
import { existsSync } from "node:fs";
import { join } from "node:path";
import { messageOf } from "../lib/core/errors.ts";
import { enterNamespace, inNamespace } from "../tests/rig/namespace.ts";
import type { Benchmark } from "./bench/figure.ts";
import { describeMachine, figureTable } from "./bench/report.ts";
import { buildUnlessGiven } from "./build/binary.ts";
import { fetchTools } from "./tools/fetch.ts";
import { useScratchFolder } from "./tools/scratch.ts";
import { repositoryRoot } from "./tools/store.ts";

const CASES = join(repositoryRoot, "scripts/bench/cases");

function chooseCases(asked: string[]): string[] {
  const known = (existsSync(CASES) ? [...Deno.readDirSync(CASES)] : [])
    .filter(({ name }) => name.endsWith(".ts")).map(({ name }) => name.slice(0, -".ts".length)).sort();
  const unknown = asked.find((name) => !known.includes(name));
  if (unknown === undefined) return asked.length > 0 ? asked : known;
  console.error(`There is no case "${unknown}". Usage: deno task bench [--quick] [${known.join(" | ")}]...`);
  Deno.exit(2);
}

const quick = Deno.args.includes("--quick");
// The namespace has no network, so modules and programs are fetched first.
const cases = await Promise.all(
  chooseCases(Deno.args.filter((arg) => arg !== "--quick" && arg !== "--")).map(async (name) => (
    { name, benchmark: (await import(`./bench/cases/${name}.ts`)).benchmark as Benchmark }
  )),
);
if (!inNamespace()) {
  await buildUnlessGiven();
  for (const problem of (await fetchTools()).missing.values()) console.error(problem);
}
if (!await enterNamespace()) console.error("No network namespace (it takes root): cases that drop packets will fail.");
useScratchFolder();

const reportPath = join(repositoryRoot, ".artifacts", `bench-${new Date().toISOString().replace(/[:-]|\..*/g, "")}.md`);
await Deno.mkdir(join(reportPath, ".."), { recursive: true });
async function report(text: string): Promise<void> {
  console.log(`${text}\n`);
  await Deno.writeTextFile(reportPath, `${text}\n\n`, { append: true });
}

await report(`# Benchmark${quick ? " (quick: a trial, not a measurement)" : ""}\n\n${await describeMachine()}`);
let failed = false;
for (const { name, benchmark } of cases) {
  await report(`## ${benchmark.title}`);
  const startedAt = performance.now();
  try {
    await report(figureTable(await benchmark.run({ quick })));
  } catch (error) {
    failed = true;
    await report(`The case failed: ${messageOf(error)}`);
  }
  await report(`\`deno task bench ${name}\`, ${Math.round((performance.now() - startedAt) / 1000)} s`);
}
console.error(`Saved as ${reportPath}`);
Deno.exit(failed ? 1 : 0);
