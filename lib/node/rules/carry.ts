// Turns the settings of an etcd that is taken over into a node's. What cannot be carried is refused.
import { resolve } from "node:path";
import {
  ETCD_CLIENT_PORT,
  ETCD_PEER_PORT,
  hostIn,
  isLoopback,
  parseEndpoint,
  type TcpAddress,
} from "../../core/endpoint.ts";
import { QuorateError } from "../../core/errors.ts";
import type { Member } from "../../core/member.ts";
import { quote, splitList } from "../../core/text.ts";

/** By their names, without dashes. */
export type EtcdSettings = Map<string, string>;

const USUAL_URLS = { client: "http://localhost:2379", peer: "http://localhost:2380" };
/** The node has flags of its own for these, or etcd reads them only at its first start. */
const REPLACED =
  /^(name|(data|wal)-dir|config-file|(initial-cluster|discovery).*|(initial-)?advertise-.*|listen-(client|peer)-urls|(peer-)?((cert|key)-file|trusted-ca-file|client-cert-auth)|proxy.*|logger|log-outputs?)$/;
/** With these values they change nothing, and a later etcd would refuse them. */
const IDLE = {
  off: /^(enable-v2|force-new-cluster|(peer-)?auto-tls|debug)=(false|f|0)$/i,
  ours: /^(experimental-initial-corrupt-check=(true|t|1)|(experimental-)?watch-progress-notify-interval=5s)$/i,
};
const STANDARD_LOGS = ["default", "stderr", "stdout", "systemd/journal"];

export function cannotCarry(why: string): QuorateError {
  return new QuorateError("refused", `${why}, which a node cannot carry over; change that and restart etcd first`);
}

function isOn(settings: EtcdSettings, name: string): boolean {
  return /^(true|t|1)$/i.test(settings.get(name) ?? "");
}

export function urlsOf(settings: EtcdSettings, name: "listen-client" | "advertise-client" | "listen-peer"): string[] {
  return splitList(settings.get(`${name}-urls`) ?? USUAL_URLS[name === "listen-peer" ? "peer" : "client"]);
}

function tcpAt(url: string): TcpAddress & { tls: boolean } {
  const { address, tls } = parseEndpoint(url);
  if (address.transport === "tcp") return { ...address, tls };
  throw cannotCarry(`etcd uses the socket ${quote(url)}`);
}

/** The one that others can dial. */
function advertisedOf(urls: string[], what: string): string {
  const remote = urls.filter((url) => !isLoopback(tcpAt(url).hostname));
  if (remote.length > 1) throw cannotCarry(`etcd advertises several ${what} URLs (${remote.join(", ")})`);
  return remote[0] ?? urls[0];
}

/** The flags for its certificate files. `cwd` is etcd's. */
export function carryTls(settings: EtcdSettings, cwd: string): string[] {
  const speaks = {
    member: tcpAt(advertisedOf(urlsOf(settings, "advertise-client"), "client")).tls,
    peer: urlsOf(settings, "listen-peer").some((url) => tcpAt(url).tls),
  };
  if (!speaks.member && urlsOf(settings, "listen-client").some((url) => tcpAt(url).tls)) {
    throw cannotCarry("etcd advertises plain HTTP, and listens with TLS too");
  }
  const words = (["member", "peer"] as const).filter((side) => speaks[side]).flatMap((side) => {
    const prefix = side === "peer" ? "peer-" : "";
    const [cert, key, cacert] = ["cert", "key", "trusted-ca"].map((part) => settings.get(`${prefix}${part}-file`));
    if (!cert && side === "peer") return [];
    if (!cert || !key) throw cannotCarry("etcd makes its own certificate for clients, with --auto-tls");
    const files = Object.entries({ cert, key, cacert }).flatMap(([part, path]) =>
      path ? `--${side}-${part}=${resolve(cwd, path)}` : []
    );
    // With a CA, a node asks for it unless it is told otherwise.
    const [asks, name] = [isOn(settings, `${prefix}client-cert-auth`), `--${prefix}client-cert-auth`];
    return [...files, ...asks === (cacert !== undefined) ? [] : [`--etcd-arg=${name}=${asks}`]];
  });
  const plain = !speaks.member || !speaks.peer ||
    urlsOf(settings, "listen-client").map(tcpAt).some(({ tls, hostname }) => !tls && !isLoopback(hostname));
  return [...words, ...plain ? ["--insecure-http=true"] : []];
}

/** The list is the truth about its URLs, since etcd reads its own peer URL only at its first start. */
export function carryAddresses(settings: EtcdSettings, member: Member, members: Member[]): string[] {
  if (member.peerUrls.length > 1) throw cannotCarry(`the member has several peer URLs (${member.peerUrls.join(", ")})`);
  const [peer, client] = [tcpAt(member.peerUrls[0]), tcpAt(advertisedOf(member.clientUrls, "client"))];
  const [listen, ...more] = urlsOf(settings, "listen-peer").map(tcpAt);
  if (more.length > 0 || listen.port !== peer.port || listen.tls !== peer.tls) {
    throw cannotCarry(
      `etcd listens for peers at ${urlsOf(settings, "listen-peer")}, and is listed at ${member.peerUrls}`,
    );
  }
  const ipOf = (host: string): string => host === "localhost" ? "127.0.0.1" : host;
  const listens = urlsOf(settings, "listen-client").map((url) => {
    const { hostname, port, tls } = tcpAt(url);
    return port === client.port && tls === client.tls ? ipOf(hostname) : parseEndpoint(url).url;
  });
  const likePeers = client.hostname === peer.hostname && String(listens) === ipOf(listen.hostname);
  const peers = new Set(members.flatMap(({ peerUrls }) => hostIn(peerUrls[0] ?? "") ?? []));
  return [
    `--name=${member.name}`,
    `--peers=${[...peers].sort()}`,
    `--address=${peer.hostname}`,
    ...listen.hostname === peer.hostname ? [] : [`--bind-address=${ipOf(listen.hostname)}`],
    ...(likePeers ? [] : [...new Set([client.hostname, ...listens])]).map((each) => `--client-address=${each}`),
    ...client.port === ETCD_CLIENT_PORT ? [] : [`--client-port=${client.port}`],
    ...peer.port === ETCD_PEER_PORT ? [] : [`--peer-port=${peer.port}`],
  ];
}

/** The files that it writes its log to. */
export function logFilesOf(settings: EtcdSettings, cwd: string): string[] {
  const outputs = splitList(settings.get("log-outputs") ?? settings.get("log-output") ?? "");
  return outputs.filter((output) => !STANDARD_LOGS.includes(output)).map((path) => resolve(cwd, path));
}

/** All else that it was given. */
export function carryEtcdArgs(settings: EtcdSettings, cwd: string): string[] {
  if (isOn(settings, "force-new-cluster")) throw cannotCarry("etcd has --force-new-cluster");
  if (!/^(off|false)$/.test(settings.get("proxy") ?? "off")) throw cannotCarry("this etcd is a proxy, and no member");
  const kept = [...settings].filter(([name, value]) =>
    !REPLACED.test(name) && !Object.values(IDLE).some((idle) => idle.test(`${name}=${value}`))
  );
  const logs = logFilesOf(settings, cwd);
  return [
    ...kept.map(([name, value]) => `--${name}=${name.endsWith("-file") ? resolve(cwd, value) : value}`),
    // The node reads why etcd has ended from stderr.
    ...logs.length > 0 ? [`--log-outputs=stderr,${logs}`] : [],
  ].sort();
}

/** etcd's configuration file has sections, where its flags have prefixes. */
export function flattenConfig(config: Record<string, unknown>): EtcdSettings {
  const renamed: Record<string, string> = {
    "client-allowed-hostname": "client-cert-allowed-hostname",
    "peer-allowed-cn": "peer-cert-allowed-cn",
    "peer-allowed-hostname": "peer-cert-allowed-hostname",
  };
  const sections: Record<string, string> = {
    "client-transport-security": "",
    "peer-transport-security": "peer-",
    "socket-options": "socket-",
  };
  const pairs = Object.entries(config).flatMap(([written, value]): [string, unknown][] => {
    const key = written.toLowerCase();
    // etcd overlooks a TLS option that stands outside its section.
    if (!Object.hasOwn(sections, key)) {
      return /(cert|key|ca)-file$|cert-auth$|auto-tls$/.test(key) ? [] : [[key, value]];
    }
    const prefix = sections[key];
    return Object.entries(value ?? {}).map((
      [name, each],
    ) => [renamed[(prefix || "client-") + name] ?? prefix + name, each]);
  });
  const isScalar = (value: unknown): boolean => value !== null && (Array.isArray(value) || typeof value !== "object");
  return new Map(
    pairs.filter(([, value]) => isScalar(value) && String(value).trim() !== "")
      .map(([name, value]) => [name, String(value).trim()]),
  );
}

/** How a flag spells what YAML gives as a number of nanoseconds, or as yes and no. */
export function respellForFlag(value: string): string | undefined {
  if (/^\d+$/.test(value)) return `${value}ns`;
  return /^(y|yes|on)$/i.test(value) ? "true" : /^(n|no|off)$/i.test(value) ? "false" : undefined;
}
