// Which setting wins: a flag, QUORATE_*, a preset that was named, the other tool's variable, a preset that was detected.
import type { TlsPaths } from "../net/tls-files.ts";
import type { AccessSettings } from "./access.ts";

export type Environment = Record<string, string>;

export interface Given {
  value: string;
  /** The flag or variable that it came from, as the operator wrote it. */
  origin: string;
}

type TextSetting = Exclude<keyof AccessSettings, "dialTimeout">;

/** A setting from a flag or its `QUORATE_*` variable. */
export function own(settings: Partial<AccessSettings>, key: TextSetting, env: Environment): Given | undefined {
  const value = settings[key];
  if (value === undefined) return undefined;
  const words = key.replace(/[A-Z]/g, "-$&").toLowerCase();
  const variable = `QUORATE_${words.replaceAll("-", "_").toUpperCase()}`;
  return { value, origin: env[variable]?.trim() === value ? variable : `--${words}` };
}

/** The first of another tool's variables that is set. An empty one is not. */
export function foreign(env: Environment, ...names: string[]): Given | undefined {
  const origin = names.find((name) => env[name]?.trim());
  return origin === undefined ? undefined : { value: env[origin].trim(), origin };
}

export function isFlag(given: Given | undefined): boolean {
  return given?.origin.startsWith("--") ?? false;
}

/** Among equals, the first here wins. */
const SOURCES = {
  endpoints: ["ETCDCTL_ENDPOINTS"],
  kubeconfig: [],
  discoverySrv: ["ETCDCTL_DISCOVERY_SRV"],
  server: ["K3S_URL", "RKE2_URL"],
} as const;
export type EndpointSource = Given & { kind: keyof typeof SOURCES };

/** Every source of first endpoints that is set and outranks the preset, the winner first. */
export function rankSources(settings: AccessSettings, env: Environment, presetNamed: boolean): EndpointSource[] {
  const from = (find: (kind: EndpointSource["kind"]) => Given | undefined): EndpointSource[] =>
    (Object.keys(SOURCES) as EndpointSource["kind"][]).flatMap((kind) => {
      const given = find(kind);
      return given ? [{ ...given, kind }] : [];
    });
  const ours = from((kind) => own(settings, kind, env));
  return [
    ...ours.filter(isFlag),
    ...ours.filter((source) => !isFlag(source)),
    ...presetNamed ? [] : from((kind) => foreign(env, ...SOURCES[kind])),
  ];
}

/** The TLS files that outrank the preset's. */
export function givenTlsPaths(settings: AccessSettings, env: Environment, presetNamed: boolean): TlsPaths {
  const variable = (name: string): string | undefined => presetNamed ? undefined : foreign(env, name)?.value;
  return {
    cacert: settings.cacert ?? variable("ETCDCTL_CACERT"),
    cert: settings.cert ?? variable("ETCDCTL_CERT"),
    key: settings.key ?? variable("ETCDCTL_KEY"),
  };
}

export function hasTlsFile(paths: TlsPaths): boolean {
  return (paths.cacert ?? paths.cert ?? paths.key) !== undefined;
}

/** A certificate and its key are never taken from two places. */
export function completeTlsPaths(given: TlsPaths, fallback: TlsPaths): TlsPaths {
  const { cert, key } = (given.cert ?? given.key) === undefined ? fallback : given;
  return { cacert: given.cacert ?? fallback.cacert, cert, key };
}
