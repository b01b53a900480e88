// Lets a bare command find the cluster that this node's proxy serves.
import { transportFor } from "../cluster/cluster.ts";
import { isKind, messageOf } from "../core/errors.ts";
import type { Access, AccessSettings, ResolveOptions } from "../discovery/access.ts";
import { DEFAULT_SOURCE, resolveAccess } from "../discovery/resolve.ts";
import { EtcdClient } from "../etcd/client.ts";
import { EtcdError } from "../etcd/errors.ts";
import { readInputText, statIfExists } from "../sys/files.ts";
import { scope } from "../sys/time.ts";
import { readFlags } from "./flags.ts";
import { accessFlags } from "./global-flags.ts";

const SETTINGS_FILE = "/etc/default/quorate";
const REFUSAL_MS = 500;

/** A command that changes something must be told its cluster. */
const ONLY_READ = [
  "health",
  "status",
  "wait",
  "endpoints",
  "doctor",
  "metrics",
  "du",
  "top",
  "member list",
  "member id",
  "maintenance list",
  "snapshot list",
  "kv get",
  "kv list",
  "kv history",
];

/** `access` itself, unless it is only the default address, and nothing listens there. */
export async function orServiceAccess(
  command: string,
  access: Access,
  given: AccessSettings,
  options: ResolveOptions,
): Promise<Access> {
  if (access.source !== DEFAULT_SOURCE || !ONLY_READ.includes(command)) return access;
  if (!await statIfExists(SETTINGS_FILE).catch(() => undefined) || !await refuses(access, options.signal)) {
    return access;
  }
  try {
    const { parseEnv } = await import("node:util");
    const variables = parseEnv(await readInputText(SETTINGS_FILE, "the file")) as Record<string, string>;
    const own = Object.entries(given).filter(([, value]) => value !== undefined);
    const settings = { ...readFlags(accessFlags, () => [], variables), ...Object.fromEntries(own) };
    const found = await resolveAccess(settings, { ...options, env: { ...variables, ...options.env } });
    if (found.source === DEFAULT_SOURCE) return access;
    options.log.info(`nothing listens at ${access.endpoints[0].url}; using the service's settings in ${SETTINGS_FILE}`);
    return { ...found, source: SETTINGS_FILE };
  } catch (error) {
    if (!isKind(error, "usage")) throw error;
    // The operator did not ask for the file, so the verdict on the default address stands.
    options.log.warn(`the service's settings in ${SETTINGS_FILE} cannot be used: ${messageOf(error)}`);
    return access;
  }
}

async function refuses(access: Access, signal: AbortSignal): Promise<boolean> {
  using wait = scope(signal, REFUSAL_MS);
  const client = new EtcdClient(access.endpoints[0], transportFor(access));
  return await client.connect(wait.signal)
    .then(() => false, (error) => error instanceof EtcdError && error.failure === "refused")
    .finally(() => client.close());
}
