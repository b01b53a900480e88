import type { Found } from "../../../backup/inventory.ts";
import { describeMissing, type Span } from "../../../backup/journal/chain.ts";
import { findLatest, type Latest } from "../../../backup/latest.ts";
import { lockLocation } from "../../../backup/store/folder-store.ts";
import { type Location, openStore, parseLocation, parsePlace } from "../../../backup/store/location.ts";
import type { S3Flags } from "../../../backup/store/s3-settings.ts";
import type { Store } from "../../../backup/store/store.ts";
import type { Verified } from "../../../backup/verify.ts";
import { isKind, messageOf, QuorateError } from "../../../core/errors.ts";
import type { Context } from "../../context.ts";
import { flagName } from "../../flags.ts";
import { presetNodeStore } from "../node/shared.ts";
import type { OwnBackups } from "./own.ts";

export interface LocationFlags extends S3Flags {
  /** Where the keys for S3 come from, if not from this command's own variables. */
  s3Env?: Record<string, string>;
}

export function openLocation(
  context: Context,
  location: Location,
  flags: LocationFlags,
  create = false,
  signal = context.signal,
): Promise<Store> {
  const env = flags.s3Env ?? context.host.env;
  return context.reading(openStore(location, { ...context.reporting, signal, s3Flags: flags, env, create }));
}

/** Nothing, unless this is a managed node with an etcd. Only then is the code for nodes loaded. */
export async function findOwnBackups<F extends S3Flags>(
  context: Context,
  flags: F,
): Promise<OwnBackups<F> | undefined> {
  const node = await presetNodeStore(context);
  return node && await (await import("./own.ts")).ownBackups(context, node, flags);
}

/** For a cluster that cannot be reached: says what would let the command do without it. */
export function needsNoClusterWith(alternative: string): (cause: unknown) => never {
  return (cause) => {
    if (!isKind(cause, "unavailable")) throw cause;
    throw new QuorateError("unavailable", `${messageOf(cause)}; with ${alternative}, this needs no cluster`, { cause });
  };
}

/** The snapshot that SNAPSHOT or `--latest` stands for. */
export async function chooseSnapshot(
  context: Context,
  written: string | undefined,
  flags: LocationFlags & { latest?: string; clusterId?: string },
): Promise<Latest & { store: Store } & Disposable> {
  if ((written === undefined) === (flags.latest === undefined)) {
    throw new QuorateError("usage", "give either SNAPSHOT or --latest LOCATION");
  }
  const { location, name } = written === undefined ? { location: parseLocation(flags.latest!) } : parsePlace(written);
  using opened = new DisposableStack();
  const store = opened.use(await openLocation(context, location, flags));
  opened.use(await lockLocation(store, "to read"));
  const clusterId = context.globals.clusterId ?? flags.clusterId;
  const chosen = name !== undefined ? { name } : await findLatest(store, clusterId, context.reporting);
  const kept = opened.move();
  return { ...chosen, store, [Symbol.dispose]: () => kept.dispose() };
}

/** The flags that another node needs for the same object. A proxy's URL may hold a password, so it is left out. */
export function s3Words(store: Store, flags: S3Flags): string[] {
  if (!store.s3) return [];
  const values = {
    s3Endpoint: store.s3.endpoint,
    s3Region: store.s3.region,
    s3Cacert: store.s3.caFile,
    s3Addressing: flags.s3Addressing,
  };
  return Object.entries(values).flatMap(([key, value]) => value === undefined ? [] : [flagName(key), value]);
}

/** One snapshot, as every `snapshot` command's JSON has it. What only a record tells is null without one. */
export function snapshotJson(found: Found | Verified): Record<string, unknown> {
  const { name, place, size, createdMs, record } = found;
  const checked = "sha256" in found ? found : undefined;
  return {
    name,
    place,
    s3Endpoint: record?.s3Endpoint ?? null,
    createdAt: new Date(createdMs).toISOString(),
    size,
    compressed: checked?.compressed ?? record?.compressed ?? /\.(zip|gz)(\.age)?$/.test(name),
    encrypted: checked ? checked.packing === "age" : name.endsWith(".age"),
    revision: checked?.contents?.revision ?? record?.revision ?? null,
    sha256: (checked?.sha256 ?? record?.sha256) || null,
    clusterId: record?.clusterId ?? null,
    node: record?.node ?? null,
    base: record?.base ?? null,
    memberId: record?.memberId ?? null,
    etcdVersion: record?.etcdVersion ?? null,
    members: record?.members ?? null,
    problem: found.problem ?? null,
  };
}

export function spanJson(span: Span): Record<string, unknown> {
  const { chain, fromRevision, toRevision, fromMs, toMs } = span;
  const [from, until] = [fromMs, toMs].map((ms) => new Date(ms).toISOString());
  return {
    chain: chain.id,
    clusterId: chain.clusterId,
    from,
    until,
    fromRevision,
    toRevision,
    problem: describeMissing(span) ?? null,
  };
}
