// The settings that should be the same on every node with etcd.
import { formatDuration } from "../../core/units.ts";
import { DEFAULT_QUOTA_BYTES } from "../../etcd/status.ts";
import { nameOfFlag, valuesOfFlag } from "../rules/flags.ts";
import type { NodeSettings } from "./settings.ts";

/** With etcd's defaults. Members that differ in these treat the same request, or the same silence, differently. */
const ETCD_FLAGS = {
  "--quota-backend-bytes": String(DEFAULT_QUOTA_BYTES),
  "--heartbeat-interval": "100",
  "--election-timeout": "1000",
  "--auto-compaction-retention": "0",
  "--max-request-bytes": "1572864",
  "--max-txn-ops": "128",
};

/** As words like `--journal=true`. Schedules and folders may well differ, so only the kind of place counts. */
export function settingsToAgree({ saved, etcdArgs, snapshots, compactEveryMs }: NodeSettings): string[] {
  const { location, follow, encryptTo } = snapshots;
  const place = "bucket" in location ? `s3://${location.bucket}` : "a folder";
  const ofEtcd = Object.entries(ETCD_FLAGS).flatMap(([flag, usual]) => {
    const value = valuesOfFlag(etcdArgs, flag).at(-1) ?? usual;
    return value === usual || (value === "0" && flag === "--quota-backend-bytes") ? [] : `${flag}=${value}`;
  });
  return [
    ...valuesOfFlag(saved, "--snapshot-to").length > 0 ? [`--snapshot-to=${place}`] : [],
    ...follow ? ["--journal=true"] : [],
    ...encryptTo.length > 0 ? [`--encrypt-to=${encryptTo.toSorted()}`] : [],
    `--compact-interval=${formatDuration(compactEveryMs)}`,
    ...ofEtcd,
  ];
}

export interface Disagreement {
  flag: string;
  /** The commonest value first. It is absent for the default. */
  values: { value?: string; nodes: string[] }[];
}

/** A node of an earlier release tells no settings, and is left out. */
export function findDisagreements(entries: { name: string; settings?: string[] }[]): Disagreement[] {
  const telling = entries.filter(({ settings }) => settings);
  return [...new Set(telling.flatMap(({ settings }) => settings!.map(nameOfFlag)))].sort().map((flag) => {
    const groups = Map.groupBy(telling, ({ settings }) => valuesOfFlag(settings!, flag).at(0));
    const values = [...groups].map(([value, all]) => ({ value, nodes: all.map(({ name }) => name) }));
    return { flag, values: values.sort((a, b) => b.nodes.length - a.nodes.length) };
  }).filter(({ values }) => values.length > 1);
}

export function describeDisagreement({ flag, values }: Disagreement): string {
  const owner = flag in ETCD_FLAGS ? "etcd's " : "";
  const parts = values.map(({ value = "the default", nodes }) => `${value} on ${nodes.join(", ")}`);
  return `${owner}${flag} is ${parts.join(", but ")}`;
}

/** As after a take-over, of a cluster that kube-apiserver has compacted. */
export function nobodyCompacts(entries: { settings?: string[] }[]): boolean {
  const told = entries.flatMap(({ settings }) => settings ?? []);
  const intervals = valuesOfFlag(told, "--compact-interval");
  return intervals.length > 0 && intervals.every((interval) => interval === formatDuration(0)) &&
    valuesOfFlag(told, "--auto-compaction-retention").length === 0;
}
