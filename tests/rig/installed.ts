// The check that a copy of quorate, however it got there, does its job.
import assert from "node:assert/strict";
import { freePort } from "./addresses.ts";
import type { Cluster } from "./cluster.ts";
import { spawn, type SpawnOptions } from "./process.ts";
import { tempFolder } from "./temp.ts";

/** Runs `argv` with the proxy's arguments added, writes through it, and stops it. Returns what it logged. */
export async function assertProxies(cluster: Cluster, argv: string[], options: SpawnOptions = {}): Promise<string> {
  const port = freePort();
  const address = `127.0.0.1:${port}`;
  // The proxy may run as another user.
  using state = tempFolder();
  await Deno.chmod(state.path, 0o777);
  const flags = ["--preset=none", `--listen=${address}`, `--state-dir=${state.path}`, ...cluster.quorateFlags];
  const [program, ...args] = [...argv, "proxy", ...flags];
  await using proxy = spawn(program, args, options);
  const key = crypto.randomUUID();
  const endpoints = [`${cluster.tls ? "https" : "http"}://${address}`];
  await proxy.waitFor("a write through the proxy", async () => {
    (await Deno.connect({ hostname: "127.0.0.1", port })).close();
    return await cluster.etcdctl(["put", key, "through"], { endpoints });
  }, { timeoutMs: 120_000, intervalMs: 200 });
  assert.equal((await cluster.etcdctl(["get", key, "--print-value-only"])).stdout, "through\n");
  assert.equal((await proxy.stop()).code, 0, proxy.log());
  return proxy.log();
}
