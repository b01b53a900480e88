// What a managed node's folder tells the commands that run beside it.
import { join } from "node:path";
import { QuorateError } from "../../core/errors.ts";
import { field, RecordFormat } from "../../core/record.ts";
import { quote } from "../../core/text.ts";
import type { TlsPaths } from "../../net/tls-files.ts";
import { readInput } from "../../sys/files.ts";
import type { Environment } from "../choose.ts";
import { dialable, isPresent, type Layout } from "./layout.ts";

export const NODE_DIR = "/var/lib/quorate-node";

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
  /** The etcd that it has last started. */
  program?: string;
  etcdVersion?: string;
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
    program: field.optional(field.text),
    etcdVersion: field.optional(field.text),
  },
});

export function usualNodeDir(env: Environment): string {
  return env.QUORATE_NODE_DIR?.trim() || NODE_DIR;
}

/** The key and its certificate share a file, so that one rename replaces both. */
export function nodeTlsPaths(dir: string, holder: "client" | "member" = "client"): Required<TlsPaths> {
  const pair = join(dir, `pki/${holder}.pem`);
  return { cacert: join(dir, "pki/ca.crt"), cert: pair, key: pair };
}

export async function hasNode(dir: string): Promise<boolean> {
  const left = await Deno.stat(join(dir, "left.json")).then(() => true, () => false);
  return !left && await isPresent(join(dir, "settings.json"));
}

export async function readNodeStatus(dir: string): Promise<NodeStatus | undefined> {
  const path = join(dir, "status.json");
  return await isPresent(path) ? NODE_STATUS_FORMAT.decode(await readInput(path, "the node's status")) : undefined;
}

export async function nodeLayout(dir: string): Promise<Layout> {
  const status = await readNodeStatus(dir);
  const endpoints = dialable(status?.endpoints.join());
  if (endpoints.length > 0) return { endpoints, tls: nodeTlsPaths(dir), clusterId: status!.clusterId };
  const state = status ? `it is ${status.state}: ${status.why}` : "it has never run";
  throw new QuorateError("unavailable", `the node in ${quote(dir)} has no cluster to serve yet; ${state}`);
}
