// kube-apiserver's EgressSelectorConfiguration.
import { QuorateError } from "../core/errors.ts";
import { listAt, textAt, valueAt } from "../core/json.ts";
import { quote } from "../core/text.ts";
import type { TlsPaths } from "../net/tls-files.ts";

/** How the API server reaches etcd, as `--egress-proxy` takes it. Nothing means directly, as does no entry for etcd. */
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
