// Helpers for the tests of the journal. etcd's JSON gateway shows every field of a key.
import { Buffer } from "node:buffer";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import type { Cluster } from "./cluster.ts";
import { type Child, spawn, type SpawnOptions } from "./process.ts";
import { spawnQuorate } from "./quorate.ts";
import { snapshot, withRestoreTool } from "./snapshots.ts";
import { claimSubnet } from "./addresses.ts";
import { tempFolder } from "./temp.ts";
import { until } from "./wait.ts";

// deno-lint-ignore no-explicit-any
export async function gateway(url: string, path: string, body: object): Promise<any> {
  const response = await fetch(`${url}/v3/${path}`, {
    method: "POST",
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(10_000),
  });
  const reply = await response.json();
  if (!response.ok) throw new Error(`${path}: ${reply.message}`);
  return reply;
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

/** Restores a moment with no revision bump, and runs the cluster's own etcd on it. */
export async function startRestored(
  cluster: Pick<Cluster, "release">,
  source: string[],
  env = {},
): Promise<AsyncDisposable & { url: string }> {
  await using starting = new AsyncDisposableStack();
  const data = starting.use(tempFolder()).file("data");
  const host = `${starting.use(claimSubnet()).prefix}.1`;
  const [url, peerUrl] = [`http://${host}:2379`, `http://${host}:2380`];
  const lone = ["--data-dir", data, "--name", "lone", "--initial-cluster", `lone=${peerUrl}`, "--bump-revision", "0"];
  await snapshot(["restore", ...source, ...lone], 0, { env: { ...withRestoreTool(cluster).env, ...env } });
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
  return { url, [Symbol.asyncDispose]: () => started.disposeAsync() };
}
