// What a snapshot command that names no location takes from the managed node that it runs beside.
import { keepReserveFor } from "../../../backup/store/reserve.ts";
import type { S3Flags } from "../../../backup/store/s3-settings.ts";
import { QuorateError } from "../../../core/errors.ts";
import { readNodeStatus } from "../../../discovery/presets/node.ts";
import { withOwnKeys } from "../../../node/backups/location.ts";
import { serviceEnvironment } from "../../../node/service/environment.ts";
import { isService } from "../../../node/service/systemd.ts";
import type { NodeFolder } from "../../../node/state/folder.ts";
import type { NodeSettings } from "../../../node/state/settings.ts";
import type { Context } from "../../context.ts";
import { settingsFrom } from "../node/settings.ts";
import { s3Flags } from "./flags.ts";
import type { LocationFlags } from "./shared.ts";

export interface OwnBackups<F> {
  folder: NodeFolder;
  settings: NodeSettings;
  /** As an operator would write it. */
  location: string;
  /** The command's flags, with the node's for S3 where it has none. A location may hold earlier clusters' backups too. */
  flags: F & LocationFlags & { clusterId?: string };
}

/** Nothing, on a node that runs no etcd. */
export async function ownBackups<F extends S3Flags>(
  context: Context,
  folder: NodeFolder,
  flags: F,
): Promise<OwnBackups<F> | undefined> {
  const saved = await folder.savedFlags();
  if (!saved) throw new QuorateError("not-found", `there is no node in ${folder.path}; give a location`);
  const settings = await settingsFrom(saved, folder, context.host.env);
  if (settings.role !== "etcd") return undefined;
  keepReserveFor(folder.dataDir);
  const { location } = settings.snapshots;
  const clusterId = (await readNodeStatus(folder.path).catch(() => undefined))?.clusterId;
  return {
    folder,
    settings,
    location: "folder" in location ? location.folder : `s3://${location.bucket}/${location.prefix}`,
    flags: { ...await withNodesS3(context, folder, { settings }, flags), clusterId },
  };
}

/** `s3Credentials` are keys that the node has not saved yet. */
export async function withNodesS3<F extends S3Flags>(
  { host: { env } }: Context,
  folder: NodeFolder,
  { settings, s3Credentials }: { settings: NodeSettings; s3Credentials?: string },
  flags: F,
): Promise<F & LocationFlags> {
  const names = Object.keys(s3Flags) as (keyof S3Flags)[];
  const ofService = await isService(folder) ? { ...await serviceEnvironment(), HOME: env.HOME } : {};
  return {
    ...flags,
    ...Object.fromEntries(names.map((name) => [name, flags[name] ?? settings.snapshots.s3Flags[name]])),
    s3Env: await withOwnKeys(folder, settings, { ...ofService, ...env }, s3Credentials),
  };
}
