// The etcd releases that the tests run against. One that is installed is never used, so it cannot decide a result.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { unpackDebian } from "./debian.ts";
import { buildPeer } from "./go.ts";
import { outputOf, reasonOf, stored } from "./store.ts";

/** Newest first. */
export const ETCD_SERIES = ["3.7", "3.6", "3.5", "3.4"] as const;
export type EtcdSeries = typeof ETCD_SERIES[number];

export interface EtcdRelease {
  /** In full, such as "3.5.30". */
  version: string;
  etcd: string;
  etcdctl: string;
  etcdutl?: string;
}

const DEBIAN_SUITES: Partial<Record<EtcdSeries, string[]>> = { "3.4": ["bookworm"], "3.5": ["sid", "trixie"] };
const GO_PACKAGES = {
  etcd: "go.etcd.io/etcd/server/v3",
  etcdctl: "go.etcd.io/etcd/etcdctl/v3",
  etcdutl: "go.etcd.io/etcd/etcdutl/v3",
};
const releases = new Map<EtcdSeries, Promise<EtcdRelease>>();

export async function releaseIn(folder: string): Promise<EtcdRelease> {
  const [etcd, etcdctl, etcdutl] = ["etcd", "etcdctl", "etcdutl"].map((name) => join(folder, name));
  const version = (await outputOf(etcd, ["--version"])).match(/etcd Version: (\S+)/)![1];
  return { version, etcd, etcdctl, etcdutl: existsSync(etcdutl) ? etcdutl : undefined };
}

async function unpack(series: EtcdSeries, suites: string[], folder: string): Promise<void> {
  const problems: string[] = [];
  for (const suite of suites) {
    try {
      await unpackDebian({ suite, packages: ["etcd-server", "etcd-client"] }, folder);
      const { version } = await releaseIn(join(folder, "usr/bin"));
      if (version.startsWith(`${series}.`)) return;
      problems.push(`${suite} has etcd ${version}`);
    } catch (error) {
      problems.push(`${suite}: ${reasonOf(error)}`);
    }
    if (existsSync(folder)) await Deno.remove(folder, { recursive: true });
  }
  throw new Error(problems.join("; "));
}

async function locate(series: EtcdSeries): Promise<EtcdRelease> {
  const [name, suites] = [`etcd-${series}`, DEBIAN_SUITES[series]];
  try {
    if (!suites) return await releaseIn(await buildPeer(name, GO_PACKAGES));
    return await releaseIn(join(await stored(name, (folder) => unpack(series, suites, folder)), "usr/bin"));
  } catch (error) {
    throw new Error(`Cannot get etcd ${series} (${reasonOf(error)}).`);
  }
}

export function etcdRelease(series: EtcdSeries): Promise<EtcdRelease> {
  if (!releases.has(series)) releases.set(series, locate(series));
  return releases.get(series)!;
}

export function parseSeries(text: string): EtcdSeries {
  const series = ETCD_SERIES.find((known) => known === text.trim());
  if (!series) throw new Error(`etcd ${text} is not one of ${ETCD_SERIES.join(", ")}`);
  return series;
}

/** The series listed in QUORATE_TEST_ETCD, newest first. By default, all. */
export function chosenSeries(): EtcdSeries[] {
  const listed = Deno.env.get("QUORATE_TEST_ETCD")?.split(",").filter(Boolean).map(parseSeries) ?? [];
  return ETCD_SERIES.filter((series) => listed.length === 0 || listed.includes(series));
}

export function defaultEtcd(): Promise<EtcdRelease> {
  return etcdRelease(chosenSeries()[0]);
}
