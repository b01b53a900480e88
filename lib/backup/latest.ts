// What `--latest` stands for.
import { Buffer } from "node:buffer";
import { QuorateError } from "../core/errors.ts";
import { plural } from "../core/text.ts";
import { formatTime } from "../core/units.ts";
import type { Reporting } from "../sys/log.ts";
import { hasBoltMagic } from "./format/bolt.ts";
import { openPacked, packingOf, readHead } from "./format/packing.ts";
import { Damage } from "./format/source.ts";
import { findSnapshots, type Found } from "./inventory.ts";
import { CLOCK_SKEW_MS } from "./journal/clock.ts";
import { inSeries, signOfWipe } from "./series.ts";
import type { Store } from "./store/store.ts";

const MAX_NAMED = 5;
const MAX_OPENED = 1000;

export interface Latest {
  name: string;
  /** Why the newest may not be the one that is wanted, and how to choose. */
  doubt?: string;
}

/** Warns of each newer file that it passes over, and is in doubt if one of them may be a snapshot. */
export async function findLatest(
  store: Store,
  clusterId: string | undefined,
  { log, signal }: Reporting,
): Promise<Latest> {
  const files = await store.list();
  const found = new Map((await findSnapshots(store, files)).map((file) => [file.name, file]));
  const latest = chooseLatest([...found.values()], store.location, clusterId, Date.now() + CLOCK_SKEW_MS);
  const { createdMs } = found.get(latest.name)!;
  const newer = files.filter(({ name, modifiedMs, problem }) =>
    !name.startsWith(".") && name !== latest.name &&
    (problem !== undefined || (found.get(name)?.createdMs ?? modifiedMs) > createdMs)
  ).sort((a, b) => b.modifiedMs - a.modifiedMs).map(({ name }) => name);
  if (newer.length === 0) return latest;
  const some = newer.slice(0, MAX_NAMED).join(", ") + (newer.length > MAX_NAMED ? ", …" : "");
  log.warn(`--latest passes over ${plural(newer.length, "file")} that may be newer than ${latest.name}: ${some}`);
  // etcdctl writes to NAME.part until it has finished.
  for (const [index, name] of newer.filter((name) => !found.has(name) && !name.endsWith(".part")).entries()) {
    if (latest.doubt || (index < MAX_OPENED && !await mayBeSnapshot(store, name, signal))) continue;
    latest.doubt = `${name} is newer than ${latest.name}, and may be a snapshot too; name the snapshot`;
  }
  return latest;
}

/** It holds a database, or is packed in a way that we cannot look into. */
async function mayBeSnapshot(store: Store, name: string, signal: AbortSignal): Promise<boolean> {
  const tells = (head: Buffer): boolean => hasBoltMagic(head) || packingOf(head) !== undefined;
  try {
    using source = await store.open(name);
    const packed = source && await openPacked(source, signal);
    if (!packed) return source !== undefined && tells(await readHead(source));
    for await (const chunk of packed.chunks) return tells(Buffer.from(chunk));
    return false;
  } catch (error) {
    signal.throwIfAborted();
    return error instanceof Damage;
  }
}

/** `found` is newest first. With `clusterId`, only snapshots whose record names that cluster count. */
export function chooseLatest(found: Found[], location: string, clusterId: string | undefined, nowMs: number): Latest {
  const candidates = found.filter(({ record }) => clusterId === undefined || record?.clusterId === clusterId);
  if (candidates.length === 0) {
    const whose = clusterId === undefined ? "" : ` of cluster ${clusterId}`;
    throw new QuorateError("not-found", `${location} holds no snapshot${whose}`);
  }
  const [{ name, createdMs }] = candidates;
  const clusters = new Set(candidates.flatMap((file) => file.record?.clusterId ?? []));
  if (clusters.size > 1) {
    const doubt = `${location} holds snapshots of the clusters ${[...clusters].join(" and ")}, newest first`;
    return { name, doubt: `${doubt}; give --cluster-id, or name the snapshot` };
  }
  // If all are in the future, it is this node's clock that is behind, and their order holds.
  if (createdMs > nowMs && candidates.at(-1)!.createdMs <= nowMs) {
    const doubt = `${name} is dated ${formatTime(createdMs)}, in the future, so it may not be the newest`;
    return { name, doubt: `${doubt}; check the clocks, or name the snapshot` };
  }
  // Nodes' clocks differ, so revisions are compared within each series only.
  const series = new Map(candidates.flatMap(({ record }) => record ? [[`${record.base}/${record.node}`, record]] : []));
  const wipe = [...series.values()].map((record) => signOfWipe(inSeries(candidates, record, nowMs), nowMs)).find(
    Boolean,
  );
  return { name, doubt: wipe && `${wipe}; name the snapshot` };
}
