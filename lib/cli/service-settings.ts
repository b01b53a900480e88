// Lets a bare command find the cluster that this node's proxy serves.
import { transportFor } from "../cluster/cluster.ts";
import { parseEnvironmentFile } from "../core/environment-file.ts";
import { isKind, messageOf } from "../core/errors.ts";
import type { Access, AccessSettings, ResolveOptions } from "../discovery/access.ts";
import { type Environment, foreign, givenTlsPaths, rankSources } from "../discovery/choose.ts";
import { DEFAULT_SOURCE, resolveAccess } from "../discovery/resolve.ts";
import { EtcdClient } from "../etcd/client.ts";
import { EtcdError } from "../etcd/errors.ts";
import { readInputText, statIfExists } from "../sys/files.ts";
import { scope } from "../sys/time.ts";
import { readFlags, variableName } from "./flags.ts";
import { accessFlags } from "./global-flags.ts";

const SETTINGS_FILE = "/etc/default/quorate";
const REFUSAL_MS = 500;

/** A command that changes something must be told its cluster. For `wait`, a refusal is an etcd that is starting. */
const ONLY_READ = [
  "health",
  "status",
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

/** Settings that only work together, with the other tools' variables for them. */
const GROUPS: [(keyof AccessSettings)[], string[]][] = [
  [["user", "passwordFile"], ["ETCDCTL_USER", "ETCDCTL_PASSWORD"]],
  [["cacert", "cert", "key"], ["ETCDCTL_CACERT", "ETCDCTL_CERT", "ETCDCTL_KEY"]],
  [["tokenFile"], ["K3S_TOKEN", "K3S_TOKEN_FILE", "RKE2_TOKEN", "RKE2_TOKEN_FILE"]],
  [["discoverySrvName"], ["ETCDCTL_DISCOVERY_SRV_NAME"]],
  [["egressProxy", "egressConfig"], []],
  [["egressCacert", "egressCert", "egressKey"], []],
];

/** `access` itself, unless it is only the default address, and nothing listens there. */
export async function orServiceAccess(
  command: string,
  access: Access,
  given: AccessSettings,
  options: ResolveOptions,
  file: string = SETTINGS_FILE,
): Promise<Access> {
  if (access.source !== DEFAULT_SOURCE || !ONLY_READ.includes(command)) return access;
  if (!await statIfExists(file).catch(() => undefined) || !await refuses(access, options.signal)) {
    return access;
  }
  try {
    const { settings, env } = withServiceSettings(given, options.env, await readInputText(file, "the file"));
    if (!namesCluster(settings, env)) return access;
    options.log.info(`nothing listens at ${access.endpoints[0].url}; using the service's settings in ${file}`);
    const found = await resolveAccess(settings, { ...options, env });
    return found.source === DEFAULT_SOURCE ? access : { ...found, source: file };
  } catch (error) {
    if (!isKind(error, "usage")) throw error;
    // The operator did not ask for the file, so the verdict on the default address stands.
    options.log.warn(`the service's settings in ${file} cannot be used: ${messageOf(error)}`);
    return access;
  }
}

/** The operator's settings, and the file's of each group that the operator has left alone. */
export function withServiceSettings(
  given: AccessSettings,
  ownEnv: Environment,
  text: string,
): { settings: AccessSettings; env: Environment } {
  const taken = GROUPS.filter(([keys, names]) =>
    keys.some((key) => given[key] !== undefined) || foreign(ownEnv, ...names)
  )
    .flatMap(([keys, names]) => [...keys.map(variableName), ...names]);
  const variables = Object.fromEntries(
    Object.entries(parseEnvironmentFile(text)).filter(([name]) => !taken.includes(name)),
  );
  // As settings, etcdctl's TLS variables outrank a preset that the file names.
  const own = Object.entries({ ...given, ...givenTlsPaths(given, ownEnv, false) }).filter(([, value]) =>
    value !== undefined
  );
  return {
    settings: { ...readFlags(accessFlags, () => [], variables), ...Object.fromEntries(own) },
    env: { ...variables, ...Object.fromEntries(Object.entries(ownEnv).filter(([, value]) => value.trim() !== "")) },
  };
}

function namesCluster(settings: AccessSettings, env: Environment): boolean {
  const preset = settings.preset ?? settings.presetDir ?? foreign(env, "QUORATE_NODE_DIR");
  return rankSources(settings, env, false).length > 0 || (preset !== undefined && settings.preset !== "none");
}

async function refuses(access: Access, signal: AbortSignal): Promise<boolean> {
  using wait = scope(signal, REFUSAL_MS);
  const client = new EtcdClient(access.endpoints[0], transportFor(access));
  return await client.connect(wait.signal)
    .then(() => false, (error) => error instanceof EtcdError && error.failure === "refused")
    .finally(() => client.close());
}
