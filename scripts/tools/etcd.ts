// Finds or fetches the etcd releases that the tests run against.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { unpackDebian } from "./debian.ts";
import { onPath, outputOf, reasonOf, stored } from "./store.ts";

export type EtcdSeries = "3.4" | "3.5";

export interface EtcdRelease {
  /** In full, such as "3.5.30". */
  version: string;
  etcd: string;
  etcdctl: string;
  etcdutl?: string;
}

const SUITES: Record<EtcdSeries, string[]> = { "3.4": ["bookworm"], "3.5": ["sid", "trixie"] };
const releases = new Map<EtcdSeries, Promise<EtcdRelease>>();

async function describe(find: (program: string) => string | undefined): Promise<EtcdRelease | undefined> {
  const [etcd, etcdctl, etcdutl] = ["etcd", "etcdctl", "etcdutl"].map(find);
  if (!etcd || !etcdctl) return undefined;
  const version = (await outputOf(etcd, ["--version"])).match(/etcd Version: (\S+)/)?.[1];
  return version ? { version, etcd, etcdctl, etcdutl } : undefined;
}

function unpackedIn(folder: string): Promise<EtcdRelease | undefined> {
  return describe((program) => [join(folder, "usr/bin", program)].find((path) => existsSync(path)));
}

async function unpack(series: EtcdSeries, folder: string): Promise<void> {
  const problems: string[] = [];
  for (const suite of SUITES[series]) {
    try {
      await unpackDebian({ suite, packages: ["etcd-server", "etcd-client"] }, folder);
      const version = (await unpackedIn(folder))?.version;
      if (version?.startsWith(`${series}.`)) return;
      problems.push(`${suite} has etcd ${version}`);
    } catch (error) {
      problems.push(`${suite}: ${reasonOf(error)}`);
    }
    if (existsSync(folder)) await Deno.remove(folder, { recursive: true });
  }
  throw new Error(`Cannot fetch etcd ${series} (${problems.join("; ")}). Put its etcd and etcdctl on PATH.`);
}

async function locate(series: EtcdSeries): Promise<EtcdRelease> {
  const installed = await describe(onPath);
  if (installed?.version.startsWith(`${series}.`)) return installed;
  const folder = await stored(`etcd-${series}`, (folder) => unpack(series, folder));
  const release = await unpackedIn(folder);
  if (!release) throw new Error(`${folder} is damaged. Delete it to fetch etcd ${series} again.`);
  return release;
}

export function etcdRelease(series: EtcdSeries): Promise<EtcdRelease> {
  if (!releases.has(series)) releases.set(series, locate(series));
  return releases.get(series)!;
}

/** The series listed in QUORATE_TEST_ETCD, oldest first. */
export function chosenSeries(): EtcdSeries[] {
  return (Deno.env.get("QUORATE_TEST_ETCD") ?? "").split(",").filter(Boolean).sort().map((series) => {
    if (series === "3.4" || series === "3.5") return series;
    throw new Error(`QUORATE_TEST_ETCD takes 3.4, 3.5 or 3.4,3.5, not "${series}"`);
  });
}

export async function defaultEtcd(): Promise<EtcdRelease> {
  const chosen = chosenSeries().at(-1);
  return chosen ? await etcdRelease(chosen) : await describe(onPath) ?? await etcdRelease("3.5");
}
