// Where a node's etcd listens, and how others reach it.
import { lookup } from "node:dns/promises";
import {
  type Endpoint,
  endpointAt,
  hostIn,
  isIp,
  isLoopback,
  isUnspecified,
  parseEndpoint,
  type TcpAddress,
  uniqueEndpoints,
} from "../../core/endpoint.ts";
import { QuorateError } from "../../core/errors.ts";
import { quote, splitList } from "../../core/text.ts";
import { nodeAddresses } from "../../net/own-address.ts";

const MAX_PEERS = 15;
const LONE_ADDRESS = "127.0.0.1";

export interface Port {
  port: number;
  tls: boolean;
}

export interface PeerAddresses {
  /** As the other nodes spell it. */
  address: string;
  /** Where it listens for them: `--bind-address`, or what `address` means on this machine. The first of `ownIps`. */
  bindIp: string;
  ownIps: string[];
  /** Sorted. */
  peers: string[];
}

export interface NodeAddresses extends PeerAddresses {
  peerPort: Port;
  clientPort: Port;
  /** The one that the member advertises. */
  client: Endpoint;
  clientListens: Endpoint[];
}

export interface AddressFlags {
  address?: string;
  peers?: string[];
  bindAddress?: string;
}

export function endpointOn(hostname: string, { port, tls }: Port): Endpoint {
  return endpointAt({ transport: "tcp", hostname, port }, tls);
}

export function peerUrlOf({ address, peerPort }: NodeAddresses): string {
  return endpointOn(address, peerPort).url;
}

function parseHost(text: string): string {
  const { address } = parseEndpoint(text, { port: -1 });
  if (address.transport === "tcp" && address.port < 0 && !text.includes("/")) return address.hostname;
  throw new QuorateError("usage", `${quote(text)} is not a node's address; give an IP address or a name, with no port`);
}

export function parseNodeAddress(text: string): string {
  const host = parseHost(text);
  if (!isUnspecified(host)) return host;
  throw new QuorateError("usage", `${quote(text)} is not a node's address, since nobody can dial it`);
}

export function parseBindAddress(text: string): string {
  const host = parseHost(text);
  if (isIp(host)) return host;
  throw new QuorateError("usage", `${quote(text)} is not an IP address`);
}

/** A host, or a whole URL for a listener with a port or a scheme of its own. */
export function parseClientAddress(text: string): string {
  if (!/^https?:\/\//i.test(text)) return parseHost(text);
  return parseEndpoint(text).url;
}

export function parseSan(text: string): string {
  return text.startsWith("*.") ? `*.${parseNodeAddress(text.slice(2))}` : parseNodeAddress(text);
}

export function parsePeers(text: string): string[] {
  const peers = [...new Set(splitList(text).map(parseNodeAddress))].sort();
  if (peers.length > 0 && peers.length <= MAX_PEERS) return peers;
  throw new QuorateError("usage", `give from 1 to ${MAX_PEERS} addresses`);
}

/** Those of `own` that a name leads to. A resolver may answer in any order. */
async function resolveAmong(name: string, own: string[]): Promise<string[]> {
  const ips = await lookup(name, { all: true }).catch(() => []);
  return ips.filter((ip) => own.includes(ip.address))
    .sort((a, b) => a.family - b.family || a.address.localeCompare(b.address)).map((ip) => ip.address);
}

/** Which of the peers this machine is. */
export async function locateNode(given: AddressFlags): Promise<PeerAddresses> {
  const peers = given.peers ?? [given.address ?? LONE_ADDRESS];
  if (given.address !== undefined && !peers.includes(given.address)) {
    throw new QuorateError("usage", `--address ${given.address} is not among --peers; spell it the same in both`);
  }
  const bound = given.bindAddress === undefined
    ? undefined
    : { bindIp: given.bindAddress, ownIps: [given.bindAddress] };
  if (bound && given.address !== undefined) return { address: given.address, ...bound, peers };
  // Debian gives a machine's own name a loopback address, at which no other node could reach it.
  const own = [...nodeAddresses(), ...peers.length === 1 ? [LONE_ADDRESS] : []];
  const found = await Promise.all((given.address ? [given.address] : peers).map(async (address) => {
    const taken = given.address || !given.peers || own.includes(address);
    const ownIps = isIp(address) ? (taken ? [address] : []) : await resolveAmong(address, own);
    return ownIps.length > 0 ? [{ address, ownIps }] : [];
  }));
  const local = found.flat();
  if (local.length === 1) return { ...local[0], bindIp: local[0].ownIps[0], ...bound, peers };
  throw new QuorateError(
    "usage",
    local.length > 1
      ? `${local.map(({ address }) => address).join(" and ")} are all on this machine; choose one with --address`
      : `none of ${given.address ?? peers.join(", ")} leads to an address of this machine (${own.join(", ")}); ` +
        "add this node to --peers, and see that /etc/hosts does not give its name a loopback address; " +
        "behind NAT, give --address and --bind-address",
  );
}

/** Nothing, unless it is on this machine. */
async function listeningIp(host: string): Promise<string | undefined> {
  if (!isIp(host)) return host === "localhost" ? LONE_ADDRESS : (await resolveAmong(host, nodeAddresses()))[0];
  return isUnspecified(host) || isLoopback(host) || nodeAddresses().includes(host) ? host : undefined;
}

export async function locateClients(
  { clientAddress, bindAddress }: { clientAddress: string[]; bindAddress?: string },
  { address, bindIp }: PeerAddresses,
  port: Port,
): Promise<Pick<NodeAddresses, "client" | "clientListens">> {
  if (clientAddress.length === 0) {
    return { client: endpointOn(address, port), clientListens: [endpointOn(bindIp, port)] };
  }
  const [first] = clientAddress;
  if (first.includes("/") || isUnspecified(first)) {
    throw new QuorateError("usage", `the first --client-address is advertised, so it cannot be ${quote(first)}`);
  }
  const wanted = await Promise.all(clientAddress.map(async (text) => {
    const { tls, address } = parseEndpoint(text, port);
    const at = address as TcpAddress;
    return { text, port: { port: at.port, tls }, ip: await listeningIp(at.hostname) };
  }));
  const reachable = wanted.some(({ ip }) => ip !== undefined && !isLoopback(ip));
  const listens = wanted.flatMap(({ text, port, ip }) => {
    if (ip !== undefined) return endpointOn(ip, port);
    // The advertised one may be a balancer's, or a router's.
    if (text === first && reachable) return [];
    if (bindAddress !== undefined) return endpointOn(bindAddress, port);
    throw new QuorateError("usage", `--client-address ${text} is not on this machine; behind NAT, give --bind-address`);
  });
  return { client: endpointOn(first, port), clientListens: withoutCovered(uniqueEndpoints(listens)) };
}

/** A listener on every address leaves no room for another on its port. */
function withoutCovered(listens: Endpoint[]): Endpoint[] {
  const portOf = ({ address }: Endpoint): number => (address as TcpAddress).port;
  const wildcards = listens.filter(({ url }) => isUnspecified(hostIn(url)!));
  return listens.filter((each) => wildcards.includes(each) || !wildcards.some((all) => portOf(all) === portOf(each)));
}
