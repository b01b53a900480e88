import { parseId } from "../core/member.ts";
import { NODE_DIR, PRESETS } from "../discovery/access.ts";
import { LOG_LEVELS } from "../sys/log.ts";
import { alsoFromEnv, choice, duration, joined, parsed, text, toggle, type Values, withDefault } from "./flags.ts";

export const accessFlags = alsoFromEnv({
  endpoints: joined(
    text("A,B", "first endpoints: host, host:port, http(s)://… or unix(s)://… (default: 127.0.0.1:2379)"),
  ),
  cacert: text("FILE", "etcd's CA, in PEM"),
  cert: text("FILE", "the client certificate, in PEM"),
  key: text("FILE", "its key, in PEM"),
  user: text("NAME", "the user for etcd's own authentication"),
  passwordFile: text("FILE", "the file with that user's password"),
  preset: choice(PRESETS, "take certificates and first endpoints from this distribution (default: the one installed)"),
  presetDir: text("DIR", "where that distribution keeps its files"),
  nodeDir: text("DIR", `a managed node's folder (default: that of its service, or ${NODE_DIR})`),
  kubeconfig: text("FILE", "take first endpoints from the etcd pods' annotations"),
  discoverySrv: text("DOMAIN", "take first endpoints from DNS SRV records"),
  discoverySrvName: text("NAME", "the suffix of those records, where a domain has several clusters"),
  server: text("URL", "take first endpoints from this supervisor of k3s, RKE2 or a managed node"),
  tokenFile: text("FILE", "the file with the cluster's token: the managed nodes', or k3s's or RKE2's server token"),
  egressProxy: text("URL", "reach members through a tunnel: http://…, https://…, unix://…, grpc+unix://… or env"),
  egressConfig: text("FILE", "reach members as kube-apiserver does, by its EgressSelectorConfiguration"),
  egressCacert: text("FILE", "the CA of an https:// egress proxy"),
  egressCert: text("FILE", "the client certificate for that proxy"),
  egressKey: text("FILE", "its key"),
  clusterId: parsed("HEX", "refuse any other cluster", parseId),
  dialTimeout: withDefault(duration("the limit for one connection and its TLS handshake", 1), "20s"),
});

export const generalFlags = alsoFromEnv({
  timeout: duration("the whole command's deadline; 0 is none"),
  json: toggle("print one JSON document, on failure too"),
  quiet: toggle("log errors only"),
  logLevel: choice(LOG_LEVELS, "the least level to log (default: info)"),
  logFormat: withDefault(choice(["text", "json"], "how log lines are written"), "text"),
});

export const globalFlags = { ...accessFlags, ...generalFlags };
export type GlobalValues = Values<typeof globalFlags>;
