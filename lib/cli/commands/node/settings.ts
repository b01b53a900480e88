// The flags that a node saves, and how they become its settings.
import { dirname, resolve } from "node:path";
import manifest from "../../../../deno.json" with { type: "json" };
import { requireRecipients } from "../../../backup/format/age.ts";
import { parseNamePart } from "../../../backup/format/names.ts";
import { parseLocation } from "../../../backup/store/location.ts";
import { blaming, isKind, QuorateError } from "../../../core/errors.ts";
import { quote } from "../../../core/text.ts";
import { parseSchedule } from "../../../daemon/schedule.ts";
import { isNodeToken, newNodeToken, NODE_SUPERVISOR_PORT } from "../../../discovery/sources/node-token.ts";
import { readS3Credentials, S3_CREDENTIALS_FILE } from "../../../node/backups/location.ts";
import { findProgram } from "../../../node/child.ts";
import type { NodeFolder } from "../../../node/state/folder.ts";
import { checkDatastoreUrl } from "../../../node/roles/kine-role.ts";
import { AUTHORITY_FILE, readLocalAuthority } from "../../../node/state/local-node.ts";
import { etcdVersionOf, parseEtcdArg } from "../../../node/member/etcd.ts";
import { refuseTakenName } from "../../../node/member/mistakes.ts";
import type { WantedNode } from "../../../node/service/up.ts";
import {
  locateNode,
  mergeFlags,
  type NodeSettings,
  parseNodeAddress,
  parsePeers,
} from "../../../node/state/settings.ts";
import { readSecret } from "../../../sys/files.ts";
import type { Context } from "../../context.ts";
import {
  choice,
  count,
  duration,
  type Flag,
  flagName,
  type Flags,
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
import { nodeDirFlag } from "./shared.ts";

const PLAIN_SOCKET = "unix:///run/quorate/etcd.sock";

const etcdArg: Flag<string[]> = {
  help: "one more flag for etcd, such as --quota-backend-bytes=8589934592",
  placeholder: "ARG",
  repeatable: true,
  takesFlag: true,
  read: (texts) => texts.map(parseEtcdArg),
};

const savedFlags = {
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
  name: parsed("NAME", "this node's name, and its member's (default: the host name)", parseNamePart),
  role: withDefault(choice(["etcd", "proxy"], "proxy runs no etcd, and removes this node's old member"), "etcd"),
  supervisorPort: withDefault(
    count("the port at which the nodes ask each other", 1, 65535),
    String(NODE_SUPERVISOR_PORT),
  ),
  etcd: text("PATH", "the etcd program, 3.4 or later (default: etcd on PATH)"),
  etcdArg,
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

export const settingsFlags = {
  ...nodeDirFlag,
  ...savedFlags,
  unset: repeated(parsed("FLAG", "forget a saved flag, named without its dashes", (name) => {
    if (Object.keys(savedFlags).map(flagName).includes(`--${name}`)) return `--${name}`;
    throw new QuorateError("usage", `${quote(name)} is not a flag that a node saves`);
  })),
};

function valuesOf(saved: string[]): Values<typeof savedFlags> {
  const given = (key: string): string[] =>
    saved.filter((word) => word.startsWith(`${flagName(key)}=`)).map((word) => word.slice(flagName(key).length + 1));
  return readFlags(savedFlags, given, {});
}

export async function settingsFrom(
  saved: string[],
  folder: NodeFolder,
  env: Record<string, string>,
): Promise<NodeSettings> {
  const flags = valuesOf(saved);
  const role = flags.role === "etcd" && flags.datastoreFile !== undefined ? "kine" : flags.role;
  if (role === "proxy" && !flags.peers) {
    throw new QuorateError("usage", "--role proxy needs --peers: the nodes that run etcd");
  }
  return {
    saved,
    role,
    name: flags.name ?? parseNamePart(Deno.hostname().toLowerCase()),
    ...role === "proxy" ? { address: "localhost", bindIp: "127.0.0.1", peers: flags.peers! } : await locateNode(flags),
    supervisorPort: flags.supervisorPort,
    program: (role === "kine" ? flags.kine : flags.etcd) ?? "",
    etcdArgs: flags.etcdArg,
    certLifetimeMs: flags.certLifetime,
    clearLearnersAfterMs: flags.clearLearnersAfter,
    compactEveryMs: flags.compactInterval,
    defrag: { everyMs: flags.defragInterval, wastedBytes: flags.defragWasted },
    snapshots: {
      location: blaming("--snapshot-to", () => parseLocation(flags.snapshotTo ?? folder.at("snapshots"))),
      schedule: parseSchedule(flags.snapshotCron, Date.now(), "--snapshot-cron"),
      keep: flags.snapshotKeep,
      follow: flags.journal,
      encryptTo: flags.encryptTo,
      s3Flags: flags,
      hasS3Credentials: flags.s3CredentialsFile !== undefined,
    },
    proxy: {
      ...flags,
      version: manifest.version,
      plainGid: await plainGroupId(flags, env),
      probeIntervalMs: flags.probeInterval,
      failoverAfterMs: flags.failoverAfter,
      stopTimeoutMs: flags.stopTimeout,
      stateDir: folder.at("proxy"),
      static: false,
      probe: "quorum",
    },
  };
}

export async function readWantedNode(
  context: Context,
  folder: NodeFolder,
  { flags, given }: { flags: Values<typeof settingsFlags>; given(key: string): string[] },
): Promise<WantedNode> {
  const { env } = context.host;
  const before = await folder.savedFlags();
  const words = await Promise.all(
    Object.entries(savedFlags as Flags).flatMap(([key, flag]) =>
      given(key).slice(flag.repeatable ? 0 : -1).map(async (value) =>
        `${flagName(key)}=${await lasting(key, value, env)}`
      )
    ),
  );
  let settings = await settingsFrom(mergeFlags(before ?? [], words, flags.unset), folder, env);
  const { role, peers, proxy } = settings;
  await requireRecipients(settings.snapshots.encryptTo);
  // The service has another PATH, and the host name may change, but the member must stay what it was.
  const pins = role === "proxy" || settings.program ? [] : [`--${role}=${await findProgram(role, `--${role}`, env)}`];
  settings = await settingsFrom(mergeFlags(settings.saved, [...pins, `--name=${settings.name}`]), folder, env);
  if (role === "etcd") await etcdVersionOf(settings.program, folder).then(() => refuseTakenName(folder, settings.name));
  if (
    [...proxy.listen, ...proxy.plainListen].some((at) => at.transport === "unix" && !dirname(at.path).startsWith("/"))
  ) {
    throw new QuorateError("usage", "a node's sockets need absolute paths, like unix:///run/quorate/etcd.sock");
  }
  if (
    before && (valuesOf(before).datastoreFile === undefined) === (role === "kine") && role !== "proxy" &&
    await inCluster(folder)
  ) {
    throw new QuorateError("refused", 'a node cannot change between etcd and kine; run "quorate node leave" first');
  }
  const secrets: Record<string, string> = {
    token: await chooseToken(context, folder, role === "proxy" || peers.length > 1),
  };
  if (flags.datastoreFile !== undefined) {
    secrets.datastore = await readSecret(flags.datastoreFile, "the datastore file");
  }
  if (flags.s3CredentialsFile !== undefined) {
    secrets[S3_CREDENTIALS_FILE] = await readS3Credentials(flags.s3CredentialsFile);
  }
  if (role === "kine") checkDatastoreUrl(secrets.datastore ?? await folder.readText("datastore") ?? "", peers);
  const present = await Promise.all(Object.keys(secrets).map((name) => folder.readText(name)));
  const fresh = Object.entries(secrets).filter(([, secret], index) => present[index]?.trim() !== secret);
  return {
    settings,
    token: secrets.token,
    newSecrets: fresh.length > 0,
    s3Credentials: secrets[S3_CREDENTIALS_FILE],
    newLocation: role === "etcd" && locationWords(settings.saved) !== "" &&
      (locationWords(settings.saved) !== locationWords(before ?? []) ||
        fresh.some(([name]) => name === S3_CREDENTIALS_FILE)),
    async saveSecrets(): Promise<void> {
      await folder.create();
      // Only a node that has left its cluster gets here with another token, and it keeps nothing of that cluster.
      if (fresh.some(([name]) => name === "token") && !await opensOwnCa(folder, secrets.token)) {
        for (const name of ["pki", "memory.json", "proxy"]) await folder.remove(name);
      }
      for (const [name, secret] of fresh) await folder.writeText(name, `${secret}\n`);
      if (!settings.snapshots.hasS3Credentials) await folder.remove(S3_CREDENTIALS_FILE);
    },
  };
}

function locationWords(saved: string[]): string {
  return saved.filter((word) => /^--(snapshot-to=|s3-)/.test(word)).join("\0");
}

function opensOwnCa(folder: NodeFolder, token: string): Promise<boolean> {
  return readLocalAuthority(folder, token).then(
    () => true,
    (error) => isKind(error, "denied") ? false : Promise.reject(error),
  );
}

async function inCluster(folder: NodeFolder): Promise<boolean> {
  return await folder.hasData() || (await folder.has(AUTHORITY_FILE) && !await folder.ordered("left"));
}

/** A value that means the same from any folder, and with any PATH. */
async function lasting(key: string, value: string, env: Record<string, string>): Promise<string> {
  if (key === "etcd" || key === "kine") return await findProgram(value, `--${key}`, env);
  if (key === "peers") return parsePeers(value).join();
  if (key === "s3Proxy" && value.includes("@")) {
    throw new QuorateError("usage", "--s3-proxy is saved, so it may hold no password");
  }
  const location = key === "snapshotTo" ? parseLocation(value) : undefined;
  if (location && "folder" in location) return resolve(location.folder);
  return key === "datastoreFile" || key === "s3CredentialsFile" ? "saved" : key === "s3Cacert" ? resolve(value) : value;
}

async function chooseToken({ globals: { tokenFile } }: Context, folder: NodeFolder, shared: boolean): Promise<string> {
  const saved = (await folder.readText("token"))?.trim();
  const token = tokenFile === undefined ? saved : await readSecret(tokenFile, "the token file");
  if (saved === undefined && await inCluster(folder) && !(token && await opensOwnCa(folder, token))) {
    throw new QuorateError(
      "refused",
      `${quote(folder.at("token"))} is missing; give this cluster's own with --token-file`,
    );
  }
  if (token === undefined && !shared) return newNodeToken();
  if (token === undefined) {
    throw new QuorateError(
      "usage",
      'the nodes need one token: make it with "quorate token new", and give --token-file',
    );
  }
  if (!isNodeToken(token)) {
    throw new QuorateError(
      "usage",
      `${quote(tokenFile ?? folder.at("token"))} holds no token from "quorate token new"; copy it again, whole`,
    );
  }
  if (saved === undefined || token === saved || !await inCluster(folder)) return token;
  throw new QuorateError(
    "refused",
    `this node's cluster has another token, which is in ${
      quote(folder.at("token"))
    }; to join another cluster, run "quorate node leave" first`,
  );
}
