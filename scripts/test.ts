// Builds quorate and runs the tests: deno task test [--every-etcd] [files or folders] [flags for deno test]
import { existsSync } from "node:fs";
import { join, relative, resolve } from "node:path";
import { formatDuration } from "../lib/core/units.ts";
import { inNamespace, namespacePrefix } from "../tests/rig/namespace.ts";
import { spawn } from "../tests/rig/process.ts";
import { folderInMemory, type TempFolder } from "../tests/rig/temp.ts";
import { buildUnlessGiven } from "./build/binary.ts";
import { type Job, planJobs, takeJob } from "./test/plan.ts";
import { chosenSeries } from "./tools/etcd.ts";
import { fetchTools } from "./tools/fetch.ts";
import { useScratchFolder } from "./tools/scratch.ts";
import { outputOf, repositoryRoot } from "./tools/store.ts";

interface Counts {
  passed: number;
  failed: number;
  skipped: number;
}

const EVERY_ETCD = "--every-etcd";
const FLAGS_WITH_VALUE = ["--filter"];
// A hung test becomes a failure while its output is still in view. The long tests take longer, and are run by hand.
const JOB_LIMIT_MS = 10 * 60_000;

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
  return { files, flags: args.filter(isFlag).filter((flag) => flag !== "--" && flag !== EVERY_ETCD) };
}

function countResults(report: string): Counts {
  const xml = existsSync(report) ? Deno.readTextFileSync(report) : "";
  const count = (element: string): number => xml.match(new RegExp(`<(${element})[ />]`, "g"))?.length ?? 0;
  const failed = count("failure|error");
  const skipped = count("skipped");
  return { passed: count("testcase") - failed - skipped, failed, skipped };
}

/** Prints one line for a job that passes, and all the output of any other, or of one that runs `alone`. */
async function runJob(job: Job, test: string[], scratch: TempFolder, alone: boolean): Promise<Counts> {
  const report = scratch.file(`${crypto.randomUUID()}.xml`);
  const [program, ...args] = [...test, `--junit-path=${report}`, ...job.files];
  const env = { ...Deno.env.toObject(), NO_PROXY: "*", QUORATE_TEST_ETCD: job.series };
  const startedAt = performance.now();
  const child = spawn(program, args, { env, cwd: repositoryRoot });
  const limit = job.files[0].startsWith("tests/long/") ? undefined : setTimeout(() => child.kill(), JOB_LIMIT_MS);
  const { code } = await child.exit;
  clearTimeout(limit);
  const counts = countResults(report);
  // A file that fails to load, or a crash, appears in no report.
  if (code !== 0) counts.failed ||= 1;
  if (alone || counts.failed + counts.skipped > 0) console.log(child.log());
  const took = formatDuration(performance.now() - startedAt);
  console.log(`${counts.failed ? "FAILED" : "ok    "} ${job.title} (${counts.passed} tests, ${took})`);
  return counts;
}

const { files, flags } = parseArguments(Deno.args);
// Tests keep their files in here, so that an interrupted run leaves none behind.
const scratch = useScratchFolder(Deno.env.get("TMPDIR") ?? folderInMemory());
await buildUnlessGiven();
// A copy, so that another build cannot change the binary under a running test.
await Deno.copyFile(Deno.env.get("QUORATE_BINARY") ?? join(repositoryRoot, "dist/quorate"), scratch.file("quorate"));
Deno.env.set("QUORATE_BINARY", scratch.file("quorate"));

// A namespace has no network, so programs and modules are fetched first.
const { missing } = await fetchTools();
await outputOf(Deno.execPath(), ["cache", "--quiet", "--config=deno.json", "--no-check", ...files], repositoryRoot);
const namespace = inNamespace() ? [] : await namespacePrefix() ?? [];
const test = [...namespace, Deno.execPath(), "test", "-A", "--no-check", ...flags];

const wanted = chosenSeries();
const available = wanted.filter((series) => !missing.has(`etcd-${series}`));
const jobs = planJobs(repositoryRoot, files, available.length > 0 ? available : wanted, Deno.args.includes(EVERY_ETCD));
const leftOut = jobs.filter((job) => job.needs.some((name) => missing.has(name)));
const queue = jobs.filter((job) => !leftOut.includes(job));
const failures: string[] = [];
const total: Counts = { passed: 0, failed: 0, skipped: 0 };
const cores = Number(Deno.env.get("QUORATE_TEST_CORES") ?? navigator.hardwareConcurrency);
const running = new Map<Job, Promise<void>>();
const start = async (job: Job): Promise<void> => {
  const counts = await runJob(job, test, scratch, jobs.length === 1);
  running.delete(job);
  for (const kind of ["passed", "failed", "skipped"] as const) total[kind] += counts[kind];
  if (counts.failed) failures.push(job.title);
};
while (queue.length + running.size > 0) {
  const job = takeJob(queue, [...running.keys()], cores);
  if (job) running.set(job, start(job));
  else await Promise.race(running.values());
}

console.log();
for (const reason of missing.values()) console.log(reason);
for (const series of wanted.filter((series) => !available.includes(series))) console.log(`Left out: etcd ${series}`);
for (const { title, needs } of leftOut) {
  console.log(
    `Left out: ${title}, for want of ${
      needs.filter((name, index) => missing.has(name) && needs.indexOf(name) === index).join(", ")
    }`,
  );
}
// CI leaves nothing out.
if (Deno.env.get("CI") === "true") total.failed += missing.size;
for (const title of failures) console.log(`Failed: ${title}`);
console.log(`${total.passed} passed, ${total.failed} failed${total.skipped ? `, ${total.skipped} skipped` : ""}`);
Deno.exit(total.failed === 0 && total.passed > 0 ? 0 : 1);
