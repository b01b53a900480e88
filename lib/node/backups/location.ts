// The location of a node's own backups.
import { openStore } from "../../backup/store/location.ts";
import { proveWritable } from "../../backup/store/probe.ts";
import type { Store } from "../../backup/store/store.ts";
import { messageOf, QuorateError } from "../../core/errors.ts";
import type { Environment } from "../../discovery/choose.ts";
import type { Reporting } from "../../sys/log.ts";
import type { NodeSettings } from "../settings/settings.ts";

/** `env` has its keys. */
export function openOwnLocation(
  { snapshots: { location, s3Flags } }: NodeSettings,
  options: Reporting & { env: Environment; create: boolean },
): Promise<Store> {
  return openStore(location, { ...options, s3Flags });
}

/** Refuses a location that this process cannot write to with these keys. A dry run only reads. */
export async function requireUsableLocation(
  settings: NodeSettings,
  options: Reporting & { env: Environment; dryRun: boolean },
): Promise<void> {
  try {
    using store = await openOwnLocation(settings, { ...options, create: !options.dryRun });
    if (!options.dryRun) await proveWritable(store, settings.name, options.env.TMPDIR || "/var/tmp");
    else if (store.s3) await store.list(() => false);
  } catch (cause) {
    options.signal.throwIfAborted();
    throw unusableLocation(messageOf(cause), cause);
  }
}

export function unusableLocation(why: string, cause?: unknown): QuorateError {
  const remedy = why.startsWith("no S3 credentials") ? "it has no S3 credentials; give --s3-credentials-file" : why;
  return new QuorateError("usage", `the node cannot save its backups to --snapshot-to: ${remedy}`, { cause });
}
