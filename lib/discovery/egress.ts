import { type Address, isLoopback, type TcpAddress } from "../core/endpoint.ts";
import { blaming, QuorateError } from "../core/errors.ts";
import { listAt, textAt, valueAt } from "../core/json.ts";
import { quote } from "../core/text.ts";
import { directRoute, type Route } from "../net/route.ts";
import { loadTlsFiles, type TlsPaths } from "../net/tls-files.ts";
import type { AccessSettings } from "./access.ts";
import { completeTlsPaths, type Environment, foreign, type Given, hasTlsFile, isFlag, own } from "./choose.ts";
import { readDocument } from "./document.ts";

/** The route that `--egress-proxy` or `--egress-config` asks for. Without them, `HTTPS_PROXY` is ignored. */
export async function chooseRoute(settings: AccessSettings, env: Environment): Promise<Route> {
  const { chosen, paths } = await chooseEgress(settings, env);
  const fromEnv = chosen?.value.trim() === "env";
  const given = fromEnv ? foreign(env, "HTTPS_PROXY", "https_proxy") : chosen;
  if (!given) return directRoute;
  const { parseEgressUrl, tunnelRoute } = await import("../net/tunnel.ts");
  const { parseNoProxy } = await import("../net/no-proxy.ts");
  const proxy = blaming(given.origin, () => parseEgressUrl(given.value));
  if (proxy.authorization && isFlag(given)) {
    throw new QuorateError(
      "usage",
      "others can read a command line; put a URL with a password in QUORATE_EGRESS_PROXY",
    );
  }
  if (hasTlsFile(paths) && !proxy.endpoint.tls) {
    throw new QuorateError("usage", "--egress-cacert, --egress-cert and --egress-key need an https:// egress proxy");
  }
  if ((paths.cert === undefined) !== (paths.key === undefined)) {
    throw new QuorateError("usage", "a client certificate needs its key: give both --egress-cert and --egress-key");
  }
  // Read for each tunnel, so that a proxy that runs for months follows a renewal. A half-replaced pair is passed over.
  let material = await loadTlsFiles(paths);
  const trust = async (): Promise<typeof material> => material = await loadTlsFiles(paths).catch(() => material);
  const excluded = parseNoProxy(foreign(env, "NO_PROXY", "no_proxy")?.value ?? "");
  // To a proxy on another machine, a loopback address would mean that machine.
  const bypass = (target: TcpAddress): boolean =>
    fromEnv && (excluded(target) || (isLocal(target) && !isLocal(proxy.endpoint.address)));
  return tunnelRoute(proxy, { trust, bypass });
}

/** A flag wins over a variable. The TLS flags win over the file's paths, which are those inside the API server's pod. */
async function chooseEgress(settings: AccessSettings, env: Environment): Promise<{ chosen?: Given; paths: TlsPaths }> {
  const paths = { cacert: settings.egressCacert, cert: settings.egressCert, key: settings.egressKey };
  const [proxy, config] = [own(settings, "egressProxy", env), own(settings, "egressConfig", env)];
  if (proxy && config && isFlag(proxy) === isFlag(config)) {
    throw new QuorateError("usage", `give ${proxy.origin} or ${config.origin}, not both`);
  }
  if (!config || isFlag(proxy)) return { chosen: proxy, paths };
  const what = "the egress configuration";
  const document = await readDocument(config.value, what);
  const origin = `${what} ${quote(config.value)}`;
  const egress = blaming(origin, () => etcdEgressIn(document));
  return { chosen: egress && { value: egress.url, origin }, paths: completeTlsPaths(paths, egress?.paths ?? {}) };
}

function isLocal(address: Address): boolean {
  return address.transport === "unix" || isLoopback(address.hostname);
}

/** The proxy URL for etcd in kube-apiserver's EgressSelectorConfiguration. Nothing means directly, as does no entry. */
export function etcdEgressIn(document: unknown): { url: string; paths: TlsPaths } | undefined {
  const bad = (why: string): QuorateError => new QuorateError("usage", why);
  if (textAt(document, "kind") !== "EgressSelectorConfiguration") {
    throw bad(
      "its kind is not EgressSelectorConfiguration; give the file in kube-apiserver's --egress-selector-config-file",
    );
  }
  const selections = valueAt(document, "egressSelections") ?? [];
  if (!Array.isArray(selections)) throw bad("egressSelections is not a list");
  const entries = listAt(selections).filter((entry) => textAt(entry, "name")?.toLowerCase() === "etcd");
  if (entries.length > 1) throw bad("it has several entries named etcd; keep one");
  if (entries.length === 0) return undefined;
  const connection = valueAt(entries[0], "connection");
  const protocol = textAt(connection, "proxyProtocol");
  if (protocol === "Direct") return undefined;
  if (protocol !== "HTTPConnect" && protocol !== "GRPC") {
    throw bad(`etcd's proxyProtocol is ${quote(protocol ?? "")}, not Direct, HTTPConnect or GRPC`);
  }
  const socket = textAt(connection, "transport", "uds", "udsName");
  const tcp = valueAt(connection, "transport", "tcp");
  if (socket && tcp) throw bad("etcd's transport has both uds and tcp; keep one");
  if (socket) return { url: `${protocol === "GRPC" ? "grpc+" : ""}unix://${socket}`, paths: {} };
  if (protocol === "GRPC") throw bad("etcd's entry has no transport.uds.udsName, which GRPC needs");
  const url = textAt(tcp, "url");
  if (!url) throw bad("etcd's entry has neither transport.uds.udsName nor transport.tcp.url");
  const [cacert, cert, key] = ["caBundle", "clientCert", "clientKey"].map((name) => textAt(tcp, "tlsConfig", name));
  if (!cert !== !key) throw bad("etcd's tlsConfig needs both clientCert and clientKey");
  return { url, paths: { cacert, cert, key } };
}
