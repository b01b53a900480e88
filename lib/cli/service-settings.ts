// Lets a bare command find the cluster that this node's proxy serves.
import { Cluster } from "../cluster/cluster.ts";
import { clusterIdOf } from "../cluster/view.ts";
import { parseEnvironmentFile } from "../core/environment-file.ts";
import { isKind, messageOf, QuorateError } from "../core/errors.ts";
import type { Access, AccessSettings, ResolveOptions } from "../discovery/access.ts";
import { type Environment, foreign, givenTlsPaths, rankSources } from "../discovery/choose.ts";
import { DEFAULT_SOURCE, resolveAccess } from "../discovery/resolve.ts";
import { PROXY_SETTINGS } from "../node/service/unit.ts";
import { readInputText, statIfExists } from "../sys/files.ts";
import { readFlags, variableName } from "./flags.ts";
import { accessFlags } from "./global-flags.ts";

const RIVAL_MS = 500;

/** A command that changes something must be told its cluster. For `wait`, a refusal is an etcd that is starting. */
const ONLY_READ = [
  "health",
  "status",
  "endpoints",
  "doctor",
  "metrics",
  "du",
  "top",
  "node list",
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

/** `access` itself, unless it is only the default address, and the service has been told of a cluster. */
export async function orServiceAccess(
  command: string,
  access: Access,
  given: AccessSettings,
  options: ResolveOptions,
  file: string = PROXY_SETTINGS,
): Promise<Access> {
  if (!ONLY_READ.includes(command)) return await refuseRivalAtDefault(access, given, options).then(() => access);
  if (access.source !== DEFAULT_SOURCE || !await statIfExists(file).catch(() => undefined)) return access;
  try {
    const { settings, env } = withServiceSettings(given, options.env, await readInputText(file, "the file"));
    if (
      !namesCluster(settings, env) &&
      settings.cacert === (given.cacert ?? foreign(options.env, "ETCDCTL_CACERT")?.value)
    ) {
      return access;
    }
    options.log.info(`using the service's settings in ${file}`);
    return { ...await resolveAccess(settings, { ...options, env }), source: file };
  } catch (error) {
    if (!isKind(error, "usage")) throw error;
    // The operator did not ask for the file, so the verdict on the default address stands.
    options.log.warn(`the service's settings in ${file} cannot be used: ${messageOf(error)}`);
    return access;
  }
}

/** A node in a folder of its own must not draw a change away from another etcd, which a bare command would reach. */
async function refuseRivalAtDefault(access: Access, given: AccessSettings, options: ResolveOptions): Promise<void> {
  if (!access.preset?.byService || access.clusterId === undefined) return;
  using cluster = new Cluster(await resolveAccess({ ...given, preset: "none" }, options), options);
  const other = clusterIdOf(await cluster.look({ listOnly: true, patienceMs: RIVAL_MS }));
  if (other === undefined || other === access.clusterId) return;
  const both = `this machine has a node of cluster ${access.clusterId}, and cluster ${other} at the default address`;
  throw new QuorateError("usage", `${both}; choose with --preset node, or --preset none`);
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
  const preset = settings.preset ?? settings.presetDir ?? settings.nodeDir;
  return rankSources(settings, env, false).length > 0 || (preset !== undefined && settings.preset !== "none");
}
