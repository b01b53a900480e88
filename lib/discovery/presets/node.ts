// What a managed node's folder tells the commands that run beside it.
import { join } from "node:path";
import { QuorateError } from "../../core/errors.ts";
import { tryParseJson, valueAt } from "../../core/json.ts";
import { field, RecordFormat } from "../../core/record.ts";
import { quote } from "../../core/text.ts";
import type { Credentials } from "../../etcd/wire/transport.ts";
import type { TlsPaths } from "../../net/tls-files.ts";
import { readInput, readInputText, readWithoutLink } from "../../sys/files.ts";
import { NODE_DIR } from "../access.ts";
import { dialable, isPresent, type Layout } from "./layout.ts";

/** It names the folder of the node that the service runs. */
export const NODE_DROP_IN = "/etc/systemd/system/quorate-node.service.d/node-up.conf";

/** The part of the folder that every command reads. The key and its certificate share a file, for one rename. */
export const NODE_FILES = {
  state: "settings.json",
  status: "status.json",
  ca: "pki/ca.crt",
  client: "pki/client.pem",
  memberPair: "pki/member.pem",
  password: "password",
} as const;

export type NodeState = "starting" | "waiting" | "joining" | "serving" | "out" | "paused" | "failed" | "stopped";

export interface NodeStatus {
  state: NodeState;
  why: string;
  /** The kind of error, when the state is "failed". */
  kind?: string;
  pid: number;
  atMs: number;
  /** A digest of the settings that it runs on. */
  settings: string;
  name: string;
  clusterId?: string;
  /** Empty until the cluster is open to clients. */
  endpoints: string[];
  /** Its certificates are somebody else's, and it may have none. */
  givenFiles?: boolean;
  /** Its login to etcd. */
  user?: string;
  /** The etcd that it has last started. */
  program?: string;
  etcdVersion?: string;
  /** The file that this process was started from. Absent for a release that has no control socket. */
  quorate?: RunningQuorate;
}

export interface RunningQuorate {
  path: string;
  /** The file's inode, size and time at that start. */
  identity: string;
  /** Tells this run from the one before a reload, which had the same process ID. */
  runId: string;
}

export const NODE_STATUS_FORMAT = new RecordFormat<NodeStatus>({
  subject: "the node's status.json",
  version: 1,
  fields: {
    state: (value) => field.text(value) as NodeState,
    why: field.text,
    kind: field.optional(field.text),
    pid: field.count,
    atMs: field.count,
    settings: field.text,
    name: field.text,
    clusterId: field.optional(field.id),
    endpoints: field.listOf(field.text),
    givenFiles: field.optional(field.flag),
    user: field.optional(field.text),
    program: field.optional(field.text),
    etcdVersion: field.optional(field.text),
    quorate: field.optional(field.object({ path: field.text, identity: field.text, runId: field.text })),
  },
});

/** For a command that is not told. */
export async function findNodeDir(): Promise<string> {
  const dropIn = await hasNode(NODE_DIR) ? "" : await Deno.readTextFile(NODE_DROP_IN).catch(() => "");
  return /^RequiresMountsFor="?(\/.*?)"?$/m.exec(dropIn)?.[1].replaceAll("%%", "%") ?? NODE_DIR;
}

export function nodeTlsPaths(dir: string, holder: "client" | "memberPair" = "client"): Required<TlsPaths> {
  const pair = join(dir, NODE_FILES[holder]);
  return { cacert: join(dir, NODE_FILES.ca), cert: pair, key: pair };
}

/** The copies that a node keeps of given files. */
export async function heldTlsPaths(dir: string): Promise<TlsPaths> {
  const { cacert, cert, key } = nodeTlsPaths(dir);
  return { ...await isPresent(cacert) && { cacert }, ...await isPresent(cert) && { cert, key } };
}

/** Not one that has left its cluster, which version 1 of the folder says with a file of its own. */
export async function hasNode(dir: string): Promise<boolean> {
  const path = join(dir, NODE_FILES.state);
  if (!await isPresent(path)) return false;
  const state = tryParseJson(await readInputText(path, "the node's settings").catch(() => ""));
  if (valueAt(state, "version") === 1) return !await isPresent(join(dir, "left.json"));
  return valueAt(valueAt(state, "phase"), "name") !== "left";
}

export async function readNodeStatus(dir: string): Promise<NodeStatus | undefined> {
  const path = join(dir, NODE_FILES.status);
  return await isPresent(path) ? NODE_STATUS_FORMAT.decode(await readInput(path, "the node's status")) : undefined;
}

export async function nodeLayout(dir: string): Promise<Layout> {
  const status = await readNodeStatus(dir);
  const endpoints = dialable(status?.endpoints.join());
  if (status && endpoints.length > 0) {
    const { clusterId, givenFiles, user } = status;
    const login = async (): Promise<Credentials | undefined> =>
      user === undefined
        ? undefined
        : { user, password: (await readWithoutLink(join(dir, NODE_FILES.password))).trim() };
    return { endpoints, tls: givenFiles ? await heldTlsPaths(dir) : nodeTlsPaths(dir), clusterId, login };
  }
  const state = status ? `it is ${status.state}: ${status.why}` : "it has never run";
  throw new QuorateError("unavailable", `the node in ${quote(dir)} has no cluster to serve yet; ${state}`);
}
