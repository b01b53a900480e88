// The flags that a node saves, and how they become its settings.
import { resolve } from "node:path";
import manifest from "../../../../deno.json" with { type: "json" };
import { parseNamePart } from "../../../backup/format/names.ts";
import { parseLocation } from "../../../backup/store/location.ts";
import { blaming, QuorateError } from "../../../core/errors.ts";
import { quote } from "../../../core/text.ts";
import { NODE_SUPERVISOR_PORT } from "../../../discovery/sources/node-token.ts";
import { findProgram } from "../../../node/process/program.ts";
import { valuesOfFlag } from "../../../node/rules/flags.ts";
import { parseEtcdArg } from "../../../node/settings/etcd-args.ts";
import { locateNode, type NodeSettings, parseNodeAddress, parsePeers } from "../../../node/settings/settings.ts";
import { readWantedNode, type WantedNode } from "../../../node/settings/wanted.ts";
import type { NodeStore } from "../../../node/state/store.ts";
import { parseSchedule } from "../../../workflows/schedule.ts";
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
  return {
    saved,
    role,
    name: flags.name ?? parseNamePart(Deno.hostname().toLowerCase()),
    ...role === "proxy"
      ? { address: "localhost", bindIp: "127.0.0.1", ownIps: [], peers: flags.peers! }
      : await locateNode(flags),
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

type SettingsInvocation = { flags: Values<typeof settingsFlags>; given(key: string): string[] };

export function givesSettings({ globals }: Context, { given }: SettingsInvocation): boolean {
  return globals.tokenFile !== undefined || [...Object.keys(savedFlags), "unset"].some((key) => given(key).length > 0);
}

export async function wantedNodeOf(
  context: Context,
  store: NodeStore,
  { flags, given }: SettingsInvocation,
): Promise<WantedNode> {
  const { host: { env }, globals: { tokenFile } } = context;
  const words = await Promise.all(
    Object.entries(savedFlags as Flags).flatMap(([key, flag]) =>
      given(key).slice(flag.repeatable ? 0 : -1).map(async (value) =>
        `${flagName(key)}=${await lasting(key, value, env)}`
      )
    ),
  );
  const parse = (saved: string[]): Promise<NodeSettings> => settingsFrom(saved, store, env);
  return await context.reading(readWantedNode(store, { ...flags, flags: words, tokenFile }, parse, env));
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
