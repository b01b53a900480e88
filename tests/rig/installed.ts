// The check that a copy of quorate, however it got there, does its job.
import assert from "node:assert/strict";
import type { EtcdRelease } from "../../scripts/tools/etcd.ts";
import { claimSubnet, freePort } from "./addresses.ts";
import { EtcdClient } from "./client.ts";
import type { Cluster } from "./cluster.ts";
import { spawn, type SpawnOptions, tetheredScript } from "./process.ts";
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

/** Has it bring up a lone node, and writes through that node's proxy. */
export async function assertRunsNode(program: string, { etcd }: EtcdRelease): Promise<void> {
  using folder = tempFolder();
  using subnet = claimSubnet();
  const [host, socket] = [`${subnet.prefix}.1`, `unix://${folder.file("sock")}`];
  const wrapper = folder.write("etcd", tetheredScript(etcd), 0o755);
  const own = ["--node-dir", folder.file("node"), "--listen", `${host}:23790`, "--plain-listen", socket];
  await using node = spawn(program, [
    "node",
    "up",
    "--foreground",
    "--force",
    "--address",
    host,
    "--etcd",
    wrapper,
    ...own,
  ], {
    cwd: "/",
  });
  await node.waitForLog("serving: ", { timeoutMs: 120_000 });
  using client = new EtcdClient(socket);
  await client.put("key", "value");
  assert.equal(await client.get("key"), "value");
}
