// What a snapshot command that names no location takes from the managed node that it runs beside.
import { keepReserveFor } from "../../../backup/store/reserve.ts";
import type { S3Flags } from "../../../backup/store/s3-settings.ts";
import { QuorateError } from "../../../core/errors.ts";
import type { Configuration } from "../../../node/rules/state.ts";
import { withOwnKeys } from "../../../node/settings/s3-keys.ts";
import { serviceEnvironment } from "../../../node/service/environment.ts";
import { isService } from "../../../node/service/systemd.ts";
import type { NodeStore } from "../../../node/state/store.ts";
import type { NodeSettings } from "../../../node/settings/settings.ts";
import type { Context } from "../../context.ts";
import { settingsFrom } from "../node/saved-flags.ts";
import { s3Flags } from "./flags.ts";
import type { LocationFlags } from "./shared.ts";

export interface OwnBackups<F> {
  node: NodeStore;
  token?: string;
  settings: NodeSettings;
  /** As an operator would write it. */
  location: string;
  /** The command's flags, with the node's for S3 where it has none. A location may hold earlier clusters' backups too. */
  flags: F & LocationFlags & { clusterId?: string };
}

/** Nothing, on a node that runs no etcd. */
export async function ownBackups<F extends S3Flags>(
  context: Context,
  node: NodeStore,
  flags: F,
): Promise<OwnBackups<F> | undefined> {
  if (!await node.exists()) throw new QuorateError("not-found", `there is no node in ${node.path}; give a location`);
  const saved = await node.readConfiguration();
  const settings = await settingsFrom(saved.flags, node, context.host.env);
  if (settings.role !== "etcd") return undefined;
  keepReserveFor(node.pathOf("data"));
  const { location } = settings.snapshots;
  const clusterId = (await node.readStatus().catch(() => undefined))?.clusterId;
  return {
    node,
    token: saved.secrets.token,
    settings,
    location: "folder" in location ? location.folder : `s3://${location.bucket}/${location.prefix}`,
    flags: { ...await withNodesS3(context, node, { ...saved, settings }, flags), clusterId },
  };
}

export async function withNodesS3<F extends S3Flags>(
  { host: { env } }: Context,
  node: NodeStore,
  { settings, ...configuration }: Configuration & { settings: NodeSettings },
  flags: F,
): Promise<F & LocationFlags> {
  const names = Object.keys(s3Flags) as (keyof S3Flags)[];
  const ofService = await isService(node) ? { ...await serviceEnvironment(), HOME: env.HOME } : {};
  return {
    ...flags,
    ...Object.fromEntries(names.map((name) => [name, flags[name] ?? settings.snapshots.s3Flags[name]])),
    s3Env: withOwnKeys(configuration, { ...ofService, ...env }),
  };
}
