// Helpers for the tests of the journal. etcd's JSON gateway shows every field of a key.
import { Buffer } from "node:buffer";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import type { Cluster } from "./cluster.ts";
import { type Child, type Result, spawn, type SpawnOptions } from "./process.ts";
import { quorate, spawnQuorate } from "./quorate.ts";
import { snapshot, withRestoreTool } from "./snapshots.ts";
import { claimSubnet } from "./addresses.ts";
import { tempFolder } from "./temp.ts";
import { until } from "./wait.ts";

export const ROOT_PASSWORD = "root's own";
const tokens = new Map<string, string>();

/** It logs in as root where etcd asks for a login. */
// deno-lint-ignore no-explicit-any
export async function gateway(url: string, path: string, body: object, logins = 2): Promise<any> {
  const response = await fetch(`${url}/v3/${path}`, {
    method: "POST",
    headers: tokens.has(url) ? { Authorization: tokens.get(url)! } : {},
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(10_000),
  }).catch((error) => {
    // A restored etcd leaves a call hanging if its token is from a later index of the old log.
    tokens.delete(url);
    throw error;
  });
  const reply = await response.json();
  if (response.ok) return reply;
  if (logins === 0 || !/user name is empty|invalid auth token|revision of auth store is old/.test(reply.message)) {
    throw new Error(`${path}: ${reply.message}`);
  }
  if (!tokens.delete(url)) {
    tokens.set(url, (await gateway(url, "auth/authenticate", { name: "root", password: ROOT_PASSWORD }, 0)).token);
  }
  return await gateway(url, path, body, logins - 1);
}

/** Whether authentication is on, each user's roles, and each role's permissions. */
export async function accessOf(url: string): Promise<{ enabled: boolean; users: object; roles: object }> {
  const describe = async (kind: string, field: string): Promise<object> => {
    const names: string[] = (await gateway(url, `auth/${kind}/list`, {}))[`${kind}s`] ?? [];
    const details: [string, unknown][] = [];
    for (const name of names) {
      details.push([
        name,
        (await gateway(url, `auth/${kind}/get`, kind === "user" ? { name } : { role: name }))[field],
      ]);
    }
    return Object.fromEntries(details);
  };
  const login = await gateway(url, "auth/authenticate", { name: "nobody", password: "" }).catch(String);
  return {
    enabled: !login.includes("not enabled"),
    users: await describe("user", "roles"),
    roles: await describe("role", "perm"),
  };
}

export interface State {
  revision: number;
  kvs: { key: string; lease?: string }[];
}

export async function stateOf(url: string, revision = 0): Promise<State> {
  const everything = Buffer.of(0).toString("base64");
  const { header, kvs = [] } = await gateway(url, "kv/range", { key: everything, range_end: everything, revision });
  return { revision: revision || Number(header.revision), kvs };
}

export function follow(cluster: Cluster, location: string, flags: string[] = [], options?: SpawnOptions): Child {
  return spawnQuorate(["snapshot", "save", location, "--follow", ...cluster.quorateFlags, ...flags], options);
}

/** Gives the spans, newest first, once the newest has that revision. */
export function journalReaches(location: string, revision: number, follower: Child, options?: SpawnOptions) {
  return until(`the journal to reach revision ${revision}`, async () => {
    const { journal } = (await snapshot(["list", location], 0, options)).json();
    return journal[0]?.toRevision >= revision && journal;
  }, { timeoutMs: 90_000, intervalMs: 200, detail: () => follower.log() });
}

/** Paths, oldest first. */
export function segmentsIn(location: string): string[] {
  const order = (name: string): number => Number(name.split(".")[2]);
  return readdirSync(join(location, "journal")).filter((name) => /\.seg(\.age)?$/.test(name))
    .sort((a, b) => order(a) - order(b)).map((name) => join(location, "journal", name));
}

export class NotRestored extends Error {
  constructor(readonly result: Result) {
    super(`the restore ended with code ${result.code}: ${result.stdout}${result.stderr}`);
  }
}

/** Restores a moment with no revision bump, and runs the cluster's own etcd on it. */
export async function startRestored(
  cluster: Pick<Cluster, "release">,
  source: string[],
  env = {},
): Promise<AsyncDisposable & { url: string; result: Result }> {
  await using starting = new AsyncDisposableStack();
  const data = starting.use(tempFolder()).file("data");
  const host = `${starting.use(claimSubnet()).prefix}.1`;
  const [url, peerUrl] = [`http://${host}:2379`, `http://${host}:2380`];
  const lone = ["--data-dir", data, "--name", "lone", "--initial-cluster", `lone=${peerUrl}`, "--bump-revision", "0"];
  const result = await quorate(["snapshot", "restore", ...source, ...lone, "--json"], {
    env: { ...withRestoreTool(cluster).env, ...env },
  });
  if (result.code !== 0) throw new NotRestored(result);
  const etcd = starting.use(spawn(cluster.release.etcd, [
    ...[
      `--data-dir=${data}`,
      "--name=lone",
      `--listen-peer-urls=${peerUrl}`,
      "--heartbeat-interval=10",
      "--election-timeout=100",
    ],
    ...[`--listen-client-urls=${url}`, `--advertise-client-urls=${url}`],
  ]));
  await etcd.waitFor("the restored etcd", () => gateway(url, "kv/range", { key: "AA==" }), { intervalMs: 20 });
  const started = starting.move();
  return { url, result, [Symbol.asyncDispose]: () => started.disposeAsync() };
}
