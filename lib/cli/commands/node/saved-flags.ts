// The flags that a node saves, and how they become its settings.
import manifest from "../../../../deno.json" with { type: "json" };
import { parseNamePart } from "../../../backup/format/names.ts";
import { parseLocation } from "../../../backup/store/location.ts";
import { ETCD_CLIENT_PORT, ETCD_PEER_PORT, hostIn, isIp, isLoopback } from "../../../core/endpoint.ts";
import { blaming, QuorateError } from "../../../core/errors.ts";
import { quote } from "../../../core/text.ts";
import { NODE_SUPERVISOR_PORT } from "../../../discovery/sources/node-token.ts";
import { FOLDER_FLAGS, GIVEN_FILE_FLAGS, valuesOfFlag } from "../../../node/rules/flags.ts";
import { givenFilesIn, sidesWithTls } from "../../../node/rules/given-files.ts";
import {
  locateClients,
  locateNode,
  type NodeAddresses,
  parseBindAddress,
  parseClientAddress,
  parseNodeAddress,
  parsePeers,
  parseSan,
} from "../../../node/settings/addresses.ts";
import { parseEtcdArg, refuseTlsOptions } from "../../../node/settings/etcd-args.ts";
import type { NodeSettings } from "../../../node/settings/settings.ts";
import type { NodeStore } from "../../../node/state/store.ts";
import { parseSchedule } from "../../../workflows/schedule.ts";
import {
  choice,
  count,
  duration,
  type Flag,
  flagName,
  parsed,
  readFlags,
  repeated,
  size,
  text,
  toggle,
  type Values,
  withDefault,
} from "../../flags.ts";
import { plainGroupId, servingFlags } from "../proxy/serving.ts";
import { encryptToFlag, s3Flags } from "../snapshot/flags.ts";

const PLAIN_SOCKET = "unix:///run/quorate/etcd.sock";

const etcdArg: Flag<string[]> = {
  help: "one more flag for etcd, such as --quota-backend-bytes=8589934592",
  placeholder: "ARG",
  repeatable: true,
  takesFlag: true,
  read: (texts) => texts.map(parseEtcdArg),
};

function parseUser(name: string): string {
  if (/^[A-Za-z_][\w.-]{0,31}$/.test(name)) return name;
  throw new QuorateError("usage", `${quote(name)} is not a user's name`);
}

/** Without `--user`, which every command has. */
export const nodeFlags = {
  peers: parsed(
    "A,B,C",
    "the addresses or names of the nodes with etcd, the same on each (default: this node alone)",
    parsePeers,
  ),
  address: parsed(
    "A",
    "where etcd and the supervisor listen (default: the peer that is local; alone, 127.0.0.1)",
    parseNodeAddress,
  ),
  bindAddress: parsed("A", "where they listen instead, as behind NAT, or 0.0.0.0", parseBindAddress),
  clientAddress: repeated(
    parsed("A", "where etcd takes clients, if not at --address; the first is advertised", parseClientAddress),
  ),
  clientPort: withDefault(count("etcd's port for clients", 1, 65535), String(ETCD_CLIENT_PORT)),
  peerPort: withDefault(count("etcd's port for its peers", 1, 65535), String(ETCD_PEER_PORT)),
  san: repeated(parsed("NAME", "one more name or address in the member's certificate", parseSan)),
  name: parsed("NAME", "this node's name, and its member's (default: the host name)", parseNamePart),
  role: withDefault(choice(["etcd", "proxy"], "proxy runs no etcd, and removes this node's old member"), "etcd"),
  supervisorPort: withDefault(
    count("the port at which the nodes ask each other", 1, 65535),
    String(NODE_SUPERVISOR_PORT),
  ),
  etcd: text(
    "PATH",
    "the etcd program, 3.4 or later (default: the newest that quorate has installed, else etcd on PATH)",
  ),
  etcdArg,
  etcdUser: parsed("USER", "who runs the service and etcd, and owns the data (default: quorate)", parseUser),
  dataDir: text("DIR", "etcd's data, which may be a mount point (default: in the node's folder)"),
  walDir: text("DIR", "etcd's write-ahead log, which may be one too (default: with the data)"),
  memberCert: text("FILE", "etcd's certificate, which somebody else renews (default: the node signs its own)"),
  memberKey: text("FILE", "its key"),
  memberCacert: text("FILE", "the CA of that certificate, and of the clients'"),
  peerCert: text("FILE", "such a certificate for etcd's peers (default: --member-cert)"),
  peerKey: text("FILE", "its key"),
  peerCacert: text("FILE", "the CA of the peers"),
  insecureHttp: toggle("for a cluster that was made without TLS: speak plain HTTP wherever no files are given"),
  datastoreFile: text("FILE", "run kine on the SQL URL in this file, in place of etcd"),
  kine: text("PATH", "the kine program (default: kine on PATH)"),
  certLifetime: withDefault(duration("the life of the node's own certificates", 10_000), "365d"),
  clearLearnersAfter: withDefault(duration("remove a dead joiner's learner after this long; 0 is never"), "1m"),
  snapshotTo: text("LOCATION", "where snapshots go: a folder, or s3://bucket/prefix (default: in the node's folder)"),
  snapshotCron: withDefault(text("EXPR", "when they are saved"), "0 */12 * * *"),
  snapshotKeep: withDefault(count("how many are kept", 1), "5"),
  journal: toggle("journal every change there too, so that any moment can be restored"),
  encryptTo: encryptToFlag,
  ...Object.fromEntries(
    Object.entries(s3Flags).map(([key, flag]) => [key, { ...flag, fromEnv: false }]),
  ) as typeof s3Flags,
  s3CredentialsFile: text(
    "FILE",
    "AWS's credentials file with the keys for S3, which is copied into the node's folder",
  ),
  compactInterval: withDefault(duration("compact this often, as kube-apiserver does; 0 is off"), "5m"),
  defragInterval: withDefault(duration("look this often whether half of the database is free space; 0 is off"), "1h"),
  defragWasted: withDefault(size("and defragment it if that is at least this much"), "100MB"),
  ...servingFlags,
  plainListen: {
    ...servingFlags.plainListen,
    fallback: PLAIN_SOCKET,
    read: (texts: string[]) => servingFlags.plainListen.read(texts.length > 0 ? texts : [PLAIN_SOCKET]),
  },
};

export const savedFlags = { ...nodeFlags, user: text("NAME", "the node's login to etcd") };

async function addressesOf(
  flags: Values<typeof savedFlags>,
  role: NodeSettings["role"],
  given: NodeSettings["given"],
): Promise<NodeAddresses> {
  const tls = sidesWithTls(given);
  const [clientPort, peerPort] = [{ port: flags.clientPort, tls: tls.client }, { port: flags.peerPort, tls: tls.peer }];
  const own = role === "proxy"
    ? { address: "localhost", bindIp: "127.0.0.1", ownIps: [], peers: flags.peers! }
    : await locateNode(flags);
  const clients = await locateClients(role === "proxy" ? { clientAddress: [] } : flags, own, clientPort);
  const open = clients.clientListens.find(({ tls, url }) => !tls && !isLoopback(hostIn(url)!));
  if (open && !given?.insecure) {
    throw new QuorateError(
      "usage",
      `--client-address ${open.url} would let in anybody; write https://, or a loopback address`,
    );
  }
  return { ...own, ...clients, clientPort, peerPort };
}

function refuseBesideKine(saved: string[], { clientAddress }: Values<typeof savedFlags>): void {
  const flag = [...FOLDER_FLAGS, ...GIVEN_FILE_FLAGS, "--user"].find((flag) => valuesOfFlag(saved, flag).length > 0) ??
    (clientAddress.length > 1 ? "a second --client-address" : undefined);
  if (flag) throw new QuorateError("usage", `${flag} is for etcd, and this node runs kine`);
}

export async function settingsFrom(
  saved: string[],
  store: NodeStore,
  env: Record<string, string>,
): Promise<NodeSettings> {
  const flags = readFlags(savedFlags, (key) => valuesOfFlag(saved, flagName(key)), {});
  const role = flags.role === "etcd" && flags.datastoreFile !== undefined ? "kine" : flags.role;
  if (role === "proxy" && !flags.peers) {
    throw new QuorateError("usage", "--role proxy needs --peers: the nodes that run etcd");
  }
  if (role === "kine") refuseBesideKine(saved, flags);
  const given = givenFilesIn(saved);
  if (!given) refuseTlsOptions(flags.etcdArg);
  const addresses = await addressesOf(flags, role, given);
  return {
    saved,
    role,
    name: flags.name ?? parseNamePart(Deno.hostname().toLowerCase()),
    ...addresses,
    followsName: role !== "proxy" && !isIp(addresses.address) && flags.bindAddress === undefined,
    sans: flags.san,
    given,
    dataDir: flags.dataDir,
    walDir: flags.walDir,
    etcdUser: flags.etcdUser,
    supervisorPort: flags.supervisorPort,
    program: (role === "kine" ? flags.kine : flags.etcd) ?? "",
    etcdArgs: flags.etcdArg,
    certLifetimeMs: flags.certLifetime,
    clearLearnersAfterMs: flags.clearLearnersAfter,
    compactEveryMs: flags.compactInterval,
    defrag: { everyMs: flags.defragInterval, wastedBytes: flags.defragWasted },
    snapshots: {
      location: blaming("--snapshot-to", () => parseLocation(flags.snapshotTo ?? store.pathOf("snapshots"))),
      schedule: parseSchedule(flags.snapshotCron, Date.now(), "--snapshot-cron"),
      keep: flags.snapshotKeep,
      follow: flags.journal,
      encryptTo: flags.encryptTo,
      s3Flags: flags,
    },
    proxy: {
      ...flags,
      version: manifest.version,
      plainGid: await plainGroupId(flags, env),
      probeIntervalMs: flags.probeInterval,
      failoverAfterMs: flags.failoverAfter,
      stopTimeoutMs: flags.stopTimeout,
      stateDir: store.pathOf("proxy"),
      static: false,
      probe: "quorum",
    },
  };
}
