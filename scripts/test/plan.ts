// Which test files run on which etcd, in which order, and which programs each of them needs.
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { isAtLeast } from "../../lib/core/etcd-version.ts";
import { type EtcdSeries, parseSeries } from "../tools/etcd.ts";

/** One `deno test`, in a network namespace of its own. */
export interface Job {
  title: string;
  files: string[];
  series?: EtcdSeries;
  /** As scripts/tools/fetch.ts names them. */
  needs: string[];
  /** About how long it runs, and how many cores it keeps busy meanwhile. */
  seconds: number;
  cores: number;
}

const PLAN_LINE = /^\/\/ @plan etcd=([\d.,]+)(?: since=([\d.]+))? seconds=(\d+) cores=([\d.]+)\n/;
const UNIT_TESTS = { seconds: 60, cores: 1 };

/**
 * `files` are relative to `root`, and `chosen` has the newest first. Each file runs on the chosen etcds that its first
 * line names, or with `everyEtcd` on all the chosen, but on none before its `since`. The longest come first.
 */
export function planJobs(root: string, files: string[], chosen: EtcdSeries[], everyEtcd: boolean): Job[] {
  const unit = files.filter((file) => file.startsWith("tests/unit/"));
  const jobs = files.filter((file) => !unit.includes(file)).flatMap((file) => {
    const [, named, since = "0", seconds, cores] = PLAN_LINE.exec(readFileSync(join(root, file), "utf8")) ?? [];
    if (!named) throw new Error(`${file} must begin with a line like: // @plan etcd=3.7 seconds=30 cores=0.3`);
    const needsOn = (series: EtcdSeries): string[] => programsNamedBy(join(root, file), series);
    const takesAnyEtcd = String(needsOn("3.7")) !== String(needsOn("3.4"));
    const able = chosen.filter((series) => isAtLeast(series, since));
    const wanted = able.filter((series) => everyEtcd || named.split(",").map(parseSeries).includes(series));
    return (takesAnyEtcd && wanted.length > 0 ? wanted : able.slice(0, 1)).map((series): Job => ({
      title: takesAnyEtcd ? `${file} on etcd ${series}` : file,
      files: [file],
      series,
      needs: needsOn(series),
      seconds: Number(seconds),
      cores: Number(cores),
    }));
  });
  if (unit.length > 0) jobs.push({ title: "unit tests", files: unit, needs: [], ...UNIT_TESTS });
  return jobs.sort((a, b) => b.seconds - a.seconds);
}

/** The longest job that the free cores can carry. One job always runs. */
export function takeJob(queue: Job[], running: Job[], cores: number): Job | undefined {
  const free = running.reduce((left, job) => left - job.cores, cores);
  const index = queue.findIndex((job) => running.length === 0 || job.cores <= free);
  return index < 0 ? undefined : queue.splice(index, 1)[0];
}

/** Follows a file's imports, and finds each program that is asked for by name. */
function programsNamedBy(file: string, series: EtcdSeries): string[] {
  const programs: string[] = [];
  const files = new Set([file]);
  for (const path of files) {
    const source = readFileSync(path, "utf8");
    const all = (pattern: RegExp): string[] => [...source.matchAll(pattern)].map((match) => match[1]);
    programs.push(...all(/\btool\("([^"]+)"\)/g));
    programs.push(...all(/\betcdRelease\("([^"]+)"\)/g).map((named) => `etcd-${named}`));
    if (source.includes("await defaultEtcd()")) programs.push(`etcd-${series}`);
    for (const target of all(/^import (?!type )[^;]*?"(\.[^"]+\.ts)";/gm)) files.add(join(dirname(path), target));
  }
  return programs;
}
