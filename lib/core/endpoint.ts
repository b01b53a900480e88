import { hidingPassword, orUndefined, QuorateError } from "./errors.ts";
import { quote, splitList } from "./text.ts";

export interface TcpAddress {
  transport: "tcp";
  /** Lower case, and without brackets for IPv6. */
  hostname: string;
  port: number;
}
export interface UnixAddress {
  transport: "unix";
  path: string;
}
export type Address = TcpAddress | UnixAddress;

export interface Endpoint {
  /** One spelling per endpoint, so it can be compared and used as a key. */
  url: string;
  tls: boolean;
  address: Address;
}

export const ETCD_CLIENT_PORT = 2379;
export const ETCD_PEER_PORT = 2380;
export const MAX_ENDPOINTS = 64;
const MAX_SOCKET_PATH_BYTES = 107;

export interface EndpointDefaults {
  /** For text with no scheme. Default: false. */
  tls?: boolean;
  /** Default: 2379. */
  port?: number;
  /** Accept port 0, which lets the system choose a listener's port. Default: false. */
  anyPort?: boolean;
}

export function parseEndpoint(text: string, defaults: EndpointDefaults = {}): Endpoint {
  const bad = (why: string): QuorateError => {
    const shown = text.replace(/^(\s*\w+:\/\/)?.*@/s, "$1…@");
    return new QuorateError("usage", `${quote(shown)} is not an endpoint: ${why}`);
  };
  const [, written, rest] = /^(?:([a-z][a-z0-9+.-]*):\/\/)?(.*)$/is.exec(
    text.trim().replace(/^(unixs?):(?=\/[^/])/i, "$1://"),
  )!;
  const scheme = written?.toLowerCase();
  if (scheme === "unix" || scheme === "unixs") {
    if (rest === "" || rest.includes("\0")) throw bad("write the socket's path, like unix:///run/etcd.sock");
    if (new TextEncoder().encode(rest).length > MAX_SOCKET_PATH_BYTES) {
      throw bad(`a socket's path has at most ${MAX_SOCKET_PATH_BYTES} bytes`);
    }
    return endpointAt({ transport: "unix", path: rest }, scheme === "unixs");
  }
  if (scheme !== undefined && scheme !== "http" && scheme !== "https") {
    throw bad("the scheme must be http, https, unix or unixs");
  }
  if (rest.includes("@")) throw bad("credentials go in --user and --password-file");
  const authority = rest.replace(/\/$/, "");
  const isBareIpv6 = /^[\da-f]*:[\da-f]*:[\da-f:.]*$/i.test(authority);
  const match = /^(\[[\da-f:.]+\]|[\w.-]{1,253})(?::(\d{1,6}))?$/i.exec(isBareIpv6 ? `[${authority}]` : authority);
  const host = match && URL.parse(`http://${match[1]}`)?.hostname;
  // The URL parser reads 10.0.1 and 010.0.0.1 as other addresses; here they are typing mistakes.
  if (!match || !host || (isIpv4(host) && host !== match[1])) throw bad("write host, host:port or [IPv6]:port");
  const port = match[2] === undefined ? defaults.port ?? ETCD_CLIENT_PORT : Number(match[2]);
  if (port > 65535 || (port === 0 && !defaults.anyPort)) throw bad("the port must be from 1 to 65535");
  const tls = scheme === undefined ? defaults.tls ?? false : scheme === "https";
  return endpointAt({ transport: "tcp", hostname: host.replace(/^\[|\]$/g, ""), port }, tls);
}

/** For URLs that etcd or a file supplies, where one bad entry must not spoil the rest. */
export function tryParseEndpoint(text: string, defaults: EndpointDefaults = {}): Endpoint | undefined {
  return orUndefined(() => parseEndpoint(text, defaults));
}

/** Nothing for a socket, or for what is no URL. */
export function hostIn(url: string): string | undefined {
  const address = tryParseEndpoint(url)?.address;
  return address?.transport === "tcp" ? address.hostname : undefined;
}

export function parseEndpoints(text: string, defaults: EndpointDefaults = {}): Endpoint[] {
  const items = splitList(text);
  if (items.length === 0) throw new QuorateError("usage", "the list of endpoints is empty");
  if (items.length > MAX_ENDPOINTS) {
    throw new QuorateError("usage", `${items.length} endpoints are over the limit of ${MAX_ENDPOINTS}`);
  }
  return hidingPassword(text, () => uniqueEndpoints(items.map((item) => parseEndpoint(item, defaults))));
}

export function uniqueEndpoints(endpoints: Endpoint[]): Endpoint[] {
  return [...new Map(endpoints.map((endpoint) => [endpoint.url, endpoint])).values()];
}

export function endpointAt(address: Address, tls: boolean): Endpoint {
  const url = address.transport === "unix"
    ? `${tls ? "unixs" : "unix"}://${address.path}`
    : `${tls ? "https" : "http"}://${formatAddress(address)}`;
  return { url, tls, address };
}

export function formatAddress(address: Address): string {
  if (address.transport === "unix") return `unix://${address.path}`;
  return `${address.hostname.includes(":") ? `[${address.hostname}]` : address.hostname}:${address.port}`;
}

/** Compares as URLs: case, a final slash and the spelling of an IPv6 address do not matter. */
export function sameUrl(a: string, b: string): boolean {
  return (tryParseEndpoint(a)?.url ?? a) === (tryParseEndpoint(b)?.url ?? b);
}

/** One port serves one scheme, so http:// and https:// on the same address collide. */
export function sameAddress(a: string, b: string): boolean {
  const [first, second] = [a, b].map((url) => tryParseEndpoint(url)).map((it) => it && formatAddress(it.address));
  return first !== undefined && first === second;
}

export function shareUrl(some: string[], others: string[]): boolean {
  return some.some((url) => others.some((other) => sameUrl(url, other)));
}

function isIpv4(hostname: string): boolean {
  return /^\d+\.\d+\.\d+\.\d+$/.test(hostname);
}

export function isIp(hostname: string): boolean {
  return isIpv4(hostname) || hostname.includes(":");
}

export function isLoopback(hostname: string): boolean {
  return hostname === "localhost" || hostname === "::1" || (isIpv4(hostname) && hostname.startsWith("127."));
}

export function isUnspecified(hostname: string): boolean {
  return hostname === "0.0.0.0" || hostname === "::";
}

export function canBeDialled({ address }: Endpoint): boolean {
  return address.transport === "unix" || !isUnspecified(address.hostname);
}

/** As they were written, since etcd derives IDs from the spelling. */
export function parsePeerUrls(text: string, limit: number = 64): string[] {
  const urls = splitList(text).map((url) => url.replace(/\/$/, ""));
  if (urls.length === 0) throw new QuorateError("usage", "the list of peer URLs is empty");
  if (urls.length > limit) throw new QuorateError("usage", `${urls.length} peer URLs are over the limit of ${limit}`);
  hidingPassword(text, () => urls.map((url) => parseEndpoint(url)));
  for (const url of urls) {
    // A guessed scheme or port would make a member that can never start.
    if (/^(https?|unixs?):\/\/(\[.+\]|[^/:]+):\d+$/i.test(url)) continue;
    throw new QuorateError(
      "usage",
      `${quote(url)} is not a peer URL: it needs a scheme and a port, like https://10.0.0.4:2380`,
    );
  }
  return urls;
}
