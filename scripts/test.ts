// Builds quorate and runs the tests: deno task test [files or folders] [flags for deno test, such as --filter]
import { existsSync } from "node:fs";
import { join, relative, resolve } from "node:path";
import { inNamespace, namespacePrefix } from "../tests/support/namespace.ts";
import { tether } from "../tests/support/process.ts";
import { folderInMemory, tempFolder } from "../tests/support/temp.ts";
import { chosenSeries } from "./tools/etcd.ts";
import { fetchTools } from "./tools/fetch.ts";
import { repositoryRoot } from "./tools/store.ts";

interface Pass {
  title: string;
  files: string[];
  env: Record<string, string>;
}

const FLAGS_WITH_VALUE = ["--filter"];
let current: Deno.ChildProcess | undefined;
let interrupted = false;

function testFilesIn(path: string): string[] {
  if (Deno.statSync(path).isFile) return [relative(repositoryRoot, path)];
  return [...Deno.readDirSync(path)]
    .filter((entry) => entry.isDirectory || entry.name.endsWith(".test.ts"))
    .flatMap((entry) => testFilesIn(join(path, entry.name)))
    .sort();
}

function parseArguments(args: string[]): { files: string[]; flags: string[] } {
  const isFlag = (arg: string, index: number): boolean =>
    arg.startsWith("-") || FLAGS_WITH_VALUE.includes(args[index - 1]);
  const paths = args.filter((arg, index) => !isFlag(arg, index)).map((path) => resolve(path));
  const absent = paths.find((path) => !existsSync(path));
  if (absent) {
    console.error(`${absent} does not exist`);
    Deno.exit(2);
  }
  const files = paths.length
    ? paths.flatMap(testFilesIn)
    : testFilesIn(join(repositoryRoot, "tests")).filter((file) => !file.startsWith("tests/long/"));
  return { files, flags: args.filter(isFlag).filter((flag) => flag !== "--") };
}

/** Unit tests run once; the others once for each chosen etcd, except *.once.test.ts, which get only the newest. */
function planPasses(files: string[]): Pass[] {
  const needsEtcd = (file: string): boolean => /^tests\/(e2e|long)\//.test(file);
  const endToEnd = files.filter(needsEtcd);
  const perSeries = chosenSeries().reverse().map((series, index): Pass => ({
    title: `End-to-end tests on etcd ${series}`,
    files: endToEnd.filter((file) => index === 0 || !file.endsWith(".once.test.ts")),
    env: { QUORATE_TEST_ETCD: series },
  }));
  const passes: Pass[] = [
    { title: "Unit tests", files: files.filter((file) => !needsEtcd(file)), env: {} },
    ...(perSeries.length ? perSeries : [{ title: "End-to-end tests", files: endToEnd, env: {} }]),
  ];
  return passes.filter((pass) => pass.files.length > 0);
}

async function execute(argv: string[], env: Record<string, string> = {}): Promise<boolean> {
  const [command, ...args] = [...tether(), ...argv];
  current = new Deno.Command(command, { args, env, cwd: repositoryRoot, stdin: "null" }).spawn();
  const { success } = await current.status;
  current = undefined;
  return success;
}

function countResults(report: string): { passed: number; failed: number; skipped: number } {
  const xml = existsSync(report) ? Deno.readTextFileSync(report) : "";
  const count = (element: string): number => xml.match(new RegExp(`<(${element})[ />]`, "g"))?.length ?? 0;
  const failed = count("failure|error");
  const skipped = count("skipped");
  return { passed: count("testcase") - failed - skipped, failed, skipped };
}

async function main(): Promise<number> {
  const { files, flags } = parseArguments(Deno.args);
  const passes = planPasses(files);
  // Tests keep their files in here, so that an interrupted run leaves none behind.
  using scratch = tempFolder(Deno.env.get("TMPDIR") ?? folderInMemory());
  for (const signal of ["SIGINT", "SIGTERM"] as const) {
    Deno.addSignalListener(signal, () => {
      interrupted = true;
      current?.kill("SIGKILL");
    });
  }

  let binary = Deno.env.get("QUORATE_BINARY");
  if (!binary) {
    if (!await execute([Deno.execPath(), "run", "-A", "scripts/build.ts"])) {
      console.log("The build failed.\n0 passed, 1 failed");
      return 1;
    }
    // A copy, so that another build cannot change the binary under a running test.
    binary = scratch.file("quorate");
    await Deno.copyFile(join(repositoryRoot, "dist/quorate"), binary);
  }

  // The namespace has no network, so programs and modules are fetched first. A test whose program is missing fails.
  for (const problem of (await fetchTools()).missing) console.error(problem);
  if (files.length) await execute([Deno.execPath(), "cache", "--quiet", "--config=deno.json", "--no-check", ...files]);
  const namespace = inNamespace() ? [] : await namespacePrefix() ?? [];

  const total = { passed: 0, failed: 0, skipped: 0 };
  for (const [index, pass] of passes.entries()) {
    if (interrupted) break;
    console.log(`\n${pass.title}`);
    const report = scratch.file(`report-${index}.xml`);
    const parallel = pass.files.length > 1 ? ["--parallel"] : [];
    const test = [Deno.execPath(), "test", "-A", "--no-check", `--junit-path=${report}`, ...parallel, ...flags];
    const succeeded = await execute([...namespace, ...test, ...pass.files], {
      DENO_JOBS: Deno.env.get("DENO_JOBS") ?? "4",
      QUORATE_BINARY: resolve(binary),
      TMPDIR: scratch.path,
      NO_PROXY: "*",
      ...pass.env,
    });
    const { passed, failed, skipped } = countResults(report);
    total.passed += passed;
    total.skipped += skipped;
    // A file that fails to load, or a crash, appears in no report.
    total.failed += succeeded ? failed : Math.max(failed, 1);
  }
  if (total.skipped) console.log(`${total.skipped} skipped`);
  console.log(`${total.passed} passed, ${total.failed} failed`);
  if (interrupted) return 130;
  return total.failed === 0 && total.passed > 0 ? 0 : 1;
}

Deno.exit(await main());
