import type { Address, Endpoint } from "../core/endpoint.ts";
import type { Credentials } from "../etcd/wire/transport.ts";
import type { Route } from "../net/route.ts";
import type { TlsFiles } from "../net/tls-files.ts";
import type { Logger } from "../sys/log.ts";

export const NODE_DIR = "/var/lib/quorate-node";

export const PRESETS = ["node", "kubeadm", "k3s", "rke2", "none"] as const;
export type PresetName = typeof PRESETS[number];

/** What flags and `QUORATE_*` variables say about reaching the cluster. */
export interface AccessSettings {
  endpoints?: string;
  cacert?: string;
  cert?: string;
  key?: string;
  user?: string;
  passwordFile?: string;
  preset?: PresetName;
  presetDir?: string;
  nodeDir?: string;
  kubeconfig?: string;
  discoverySrv?: string;
  discoverySrvName?: string;
  server?: string;
  tokenFile?: string;
  egressProxy?: string;
  egressConfig?: string;
  egressCacert?: string;
  egressCert?: string;
  egressKey?: string;
  clusterId?: string;
  dialTimeout: number;
}

export interface ResolveOptions {
  env: Record<string, string>;
  log: Logger;
  signal: AbortSignal;
  /** Set by the proxy, which must start whatever is down, and must not be told to dial itself. */
  proxy?: { listens: Address[] };
}

/** A way into the cluster. The member list, not `endpoints`, is the truth. */
export interface Access {
  endpoints: Endpoint[];
  /** Where the endpoints came from, for the log: "--endpoints", "the kubeadm preset". */
  source: string;
  tls: TlsFiles;
  credentials?: Credentials;
  route: Route;
  dialTimeoutMs: number;
  /** Any other cluster is refused. */
  clusterId?: string;
  /** The distribution in use, named or detected. `nodeMemberName` is a managed node's, or in k3s's or RKE2's name file. */
  preset?: { name: Exclude<PresetName, "none">; dir: string; nodeMemberName?: string; byService?: boolean };
  /** The supervisor's CA in PEM, once it has been checked against the token, and its port. */
  supervisor?: { ca: string; port: number };
}

/** k3s and RKE2 name, configure and restore their etcd by themselves. */
export function isRancher(
  preset: Access["preset"],
): preset is NonNullable<Access["preset"]> & { name: "k3s" | "rke2" } {
  return preset?.name === "k3s" || preset?.name === "rke2";
}
