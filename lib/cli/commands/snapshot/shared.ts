import { resolve } from "node:path";
import { parseNamePart } from "../../../backup/format/names.ts";
import { findSnapshots, type Found } from "../../../backup/inventory.ts";
import { chooseLatest, type Latest } from "../../../backup/restore/latest.ts";
import { type Location, openStore, parseLocation, parsePlace } from "../../../backup/store/location.ts";
import type { S3Flags } from "../../../backup/store/s3-settings.ts";
import type { Store } from "../../../backup/store/store.ts";
import type { Verified } from "../../../backup/verify.ts";
import { isKind, messageOf, QuorateError } from "../../../core/errors.ts";
import type { Argument } from "../../command.ts";
import type { Context } from "../../context.ts";
import { alsoFromEnv, choice, count, flagName, parsed, text, withDefault } from "../../flags.ts";

export const locationArgument: Argument = { name: "LOCATION", help: "a folder, or s3://bucket/prefix" };
export const snapshotArgument: Argument = {
  name: "SNAPSHOT",
  help: "a file or s3://bucket/key, from quorate, etcdctl or k3s; or --latest",
  optional: true,
};

export const s3Flags = alsoFromEnv({
  s3Endpoint: text("URL", "the S3 server (default: $AWS_ENDPOINT_URL_S3, $AWS_ENDPOINT_URL, or Amazon's)"),
  s3Region: text("NAME", "its region (default: $AWS_REGION, or us-east-1)"),
  s3Cacert: text("FILE", "its CA, in PEM (default: $AWS_CA_BUNDLE)"),
  s3Addressing: choice(
    ["auto", "path", "virtual"],
    "the bucket in the URL's path or in its host (default: auto, which is path except at Amazon)",
  ),
  s3Proxy: text("URL", "reach S3 through this HTTP proxy"),
});
export const nodeFlag = alsoFromEnv({
  nodeName: parsed("NAME", "this node, in names and records (default: the host name)", parseNamePart),
});
export const tempDirFlag = alsoFromEnv({
  tempDir: text("DIR", "where a temporary copy goes, if one is needed (default: $TMPDIR, or /var/tmp)"),
});
export const baseFlag = withDefault(parsed("BASE", "what the snapshots' names start with", parseNamePart), "quorate");
export const keepFlag = count("delete all but the newest N of this node, cluster and base name", 1);
export const latestFlag = text("LOCATION", "in place of SNAPSHOT: the newest one there");

export function nodeName(flags: { nodeName?: string }): string {
  return flags.nodeName ?? parseNamePart(Deno.hostname().toLowerCase());
}

/** Not /tmp, which is often memory. */
export function tempDir(context: Context, flags: { tempDir?: string }): string {
  return resolve(flags.tempDir ?? (context.host.env.TMPDIR || "/var/tmp"));
}

export function openLocation(context: Context, location: Location, flags: S3Flags, create = false): Promise<Store> {
  return openStore(location, { ...context.reporting, s3Flags: flags, env: context.host.env, create });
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
  flags: S3Flags & { latest?: string },
): Promise<Latest & { store: Store } & Disposable> {
  if ((written === undefined) === (flags.latest === undefined)) {
    throw new QuorateError("usage", "give either SNAPSHOT or --latest LOCATION");
  }
  const { location, name } = written === undefined ? { location: parseLocation(flags.latest!) } : parsePlace(written);
  using opened = new DisposableStack();
  const store = opened.use(await openLocation(context, location, flags));
  const chosen = name !== undefined
    ? { name }
    : chooseLatest(await findSnapshots(store), store.location, context.globals.clusterId);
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
    compressed: checked?.compressed ?? record?.compressed ?? name.endsWith(".zip"),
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
