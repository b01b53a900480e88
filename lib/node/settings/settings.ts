import { lookup } from "node:dns/promises";
import type { Location } from "../../backup/store/location.ts";
import type { S3Flags } from "../../backup/store/s3-settings.ts";
import { type Endpoint, endpointAt, ETCD_CLIENT_PORT, isIp, parseEndpoint } from "../../core/endpoint.ts";
import { QuorateError } from "../../core/errors.ts";
import { quote, splitList } from "../../core/text.ts";
import type { Schedule } from "../../workflows/schedule.ts";
import { nodeAddresses } from "../../net/own-address.ts";
import type { ProxySettings } from "../../proxy/proxy.ts";

export const ETCD_PEER_PORT = 2380;
const MAX_PEERS = 15;
const LONE_ADDRESS = "127.0.0.1";

export interface NodeSettings {
  /** The words that it was read from, as they are saved. */
  saved: string[];
  role: "etcd" | "proxy" | "kine";
  name: string;
  /** As the other nodes spell it. */
  address: string;
  /** What `address` means on this machine: the first of `ownIps`. */
  bindIp: string;
  ownIps: string[];
  /** Sorted. */
  peers: string[];
  supervisorPort: number;
  /** etcd or kine, by its absolute path. */
  program: string;
  etcdArgs: string[];
  certLifetimeMs: number;
  clearLearnersAfterMs: number;
  compactEveryMs: number;
  defrag: { everyMs: number; wastedBytes: number };
  snapshots: {
    location: Location;
    schedule: Schedule;
    keep: number;
    follow: boolean;
    encryptTo: string[];
    s3Flags: S3Flags;
  };
  proxy: Omit<ProxySettings, "supervisorTls"> & { stopTimeoutMs: number };
}

/** Only the command line knows what the saved flags mean. */
export type ParseSettings = (flags: string[]) => Promise<NodeSettings>;

export function clientEndpointAt(hostname: string): Endpoint {
  return endpointAt({ transport: "tcp", hostname, port: ETCD_CLIENT_PORT }, true);
}

export function peerUrlAt(hostname: string): string {
  return endpointAt({ transport: "tcp", hostname, port: ETCD_PEER_PORT }, true).url;
}

export function parseNodeAddress(text: string): string {
  const { address } = parseEndpoint(text, { port: -1 });
  if (
    address.transport === "tcp" && address.port < 0 && !text.includes("/") &&
    !/^(0\.0\.0\.0|::)$/.test(address.hostname)
  ) {
    return address.hostname;
  }
  throw new QuorateError("usage", `${quote(text)} is not a node's address; give an IP address or a name, with no port`);
}

export function parsePeers(text: string): string[] {
  const peers = [...new Set(splitList(text).map(parseNodeAddress))].sort();
  if (peers.length > 0 && peers.length <= MAX_PEERS) return peers;
  throw new QuorateError("usage", `give from 1 to ${MAX_PEERS} addresses`);
}

/** Which of the peers this machine is. */
export async function locateNode(
  given: { address?: string; peers?: string[] },
): Promise<Pick<NodeSettings, "address" | "bindIp" | "ownIps" | "peers">> {
  const peers = given.peers ?? [given.address ?? LONE_ADDRESS];
  if (given.address !== undefined && !peers.includes(given.address)) {
    throw new QuorateError("usage", `--address ${given.address} is not among --peers; spell it the same in both`);
  }
  // Debian gives a machine's own name a loopback address, at which no other node could reach it.
  const own = [...nodeAddresses(), ...peers.length === 1 ? [LONE_ADDRESS] : []];
  const found = await Promise.all((given.address ? [given.address] : peers).map(async (address) => {
    if (isIp(address)) {
      return given.address || !given.peers || own.includes(address) ? [{ address, ownIps: [address] }] : [];
    }
    const ips = await lookup(address, { all: true }).catch(() => []);
    // A resolver may answer in any order.
    const usable = ips.filter((ip) => own.includes(ip.address)).sort((a, b) =>
      a.family - b.family || a.address.localeCompare(b.address)
    );
    return usable.length > 0 ? [{ address, ownIps: usable.map((ip) => ip.address) }] : [];
  }));
  const local = found.flat();
  if (local.length === 1) return { ...local[0], bindIp: local[0].ownIps[0], peers };
  throw new QuorateError(
    "usage",
    local.length > 1
      ? `${local.map(({ address }) => address).join(" and ")} are all on this machine; choose one with --address`
      : `none of ${given.address ?? peers.join(", ")} leads to an address of this machine (${own.join(", ")}); ` +
        "add this node to --peers, and see that /etc/hosts does not give its name a loopback address",
  );
}
