// Which test files run on which etcd, and which programs each of them needs.
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { EtcdSeries } from "../tools/etcd.ts";

/** One `deno test`, in a network namespace of its own. */
export interface Job {
  title: string;
  files: string[];
  series?: EtcdSeries;
  /** As scripts/tools/fetch.ts names them. */
  needs: string[];
  /** It runs managed nodes, each with an etcd of its own. */
  heavy?: boolean;
}

/** All end-to-end tests run on these. */
const MAIN_SERIES: EtcdSeries[] = ["3.7", "3.5"];

/** `files` are relative to `root`, and `chosen` has the newest first. */
export function planJobs(root: string, files: string[], chosen: EtcdSeries[]): Job[] {
  const main = chosen.filter((series) => MAIN_SERIES.includes(series));
  const seriesFor = (file: string): EtcdSeries[] => {
    if (file.startsWith("tests/e2e/every-etcd/")) return chosen;
    if (file.startsWith("tests/e2e/")) return main.length > 0 ? main : chosen;
    return /^tests\/(once|long)\//.test(file) ? (main.length > 0 ? main : chosen).slice(0, 1) : [];
  };
  const jobs = files.flatMap((file) =>
    seriesFor(file).map((series): Job => {
      const needs = programsNamedBy(join(root, file), series);
      return {
        title: needs.includes(`etcd-${series}`) ? `${file} on etcd ${series}` : file,
        files: [file],
        series,
        needs,
        heavy: /\b(startFleet|bootServer)\((?!1\b)|\bnodes: \d/.test(readFileSync(join(root, file), "utf8")),
      };
    })
  );
  const unit = files.filter((file) => seriesFor(file).length === 0);
  return unit.length > 0 ? [{ title: "unit tests", files: unit, needs: [] }, ...jobs] : jobs;
}

/** Heavy jobs run beside light ones, one at a time, and two once no others are left. More would starve each other. */
export function takeJob(queue: Job[], running: Set<Job>): Job | undefined {
  const heavies = [...running].filter(({ heavy }) => heavy).length;
  const [heavy, light] = [queue.findIndex((job) => job.heavy), queue.findIndex((job) => !job.heavy)];
  const index = heavy >= 0 && heavies < (light >= 0 ? 1 : 2) ? heavy : light;
  return index < 0 ? undefined : queue.splice(index, 1)[0];
}

/** Follows a file's imports, and finds each program that is asked for by name. */
function programsNamedBy(file: string, series: EtcdSeries): string[] {
  const programs = new Set<string>();
  const files = new Set([file]);
  for (const path of files) {
    const source = readFileSync(path, "utf8");
    const all = (pattern: RegExp): string[] => [...source.matchAll(pattern)].map((match) => match[1]);
    for (const name of all(/\btool\("([^"]+)"\)/g)) programs.add(name);
    for (const named of all(/\betcdRelease\("([^"]+)"\)/g)) programs.add(`etcd-${named}`);
    if (source.includes("await defaultEtcd()")) programs.add(`etcd-${series}`);
    for (const target of all(/^import (?!type )[^;]*?"(\.[^"]+\.ts)";/gm)) files.add(join(dirname(path), target));
  }
  return [...programs];
}
