// Brings up three nodes, writes through a proxy, and freezes the member in use: deno task demo
import { dirname } from "node:path";
import { setTimeout as delay } from "node:timers/promises";
import { messageOf } from "../lib/core/errors.ts";
import { formatDuration } from "../lib/core/units.ts";
import type { ProxyStatus } from "../lib/proxy/admin/status.ts";
import { claimSubnet } from "../tests/rig/addresses.ts";
import { freezeProcess } from "../tests/rig/freeze.ts";
import { type Child, mustRun, tetheredScript } from "../tests/rig/process.ts";
import { quorate, quorateBinary, spawnQuorate } from "../tests/rig/quorate.ts";
import type { TempFolder } from "../tests/rig/temp.ts";
import { startHttpWriter } from "../tests/rig/writers.ts";
import { buildUnlessGiven } from "./build/binary.ts";
import { type EtcdRelease, etcdRelease, releaseIn } from "./tools/etcd.ts";
import { useScratchFolder } from "./tools/scratch.ts";
import { onPath } from "./tools/store.ts";

/** Time to read each step, and for the writer to get going. */
const STEP_MS = 1500;

/** Debian's takes seconds to fetch, and building one from Go modules takes minutes. */
function quickestEtcd(): Promise<EtcdRelease> {
  return etcdRelease("3.5").catch(() => {
    const installed = onPath("etcdctl") && onPath("etcd");
    return installed ? releaseIn(dirname(installed)) : etcdRelease("3.7");
  });
}

interface DemoNode {
  name: string;
  host: string;
  dir: string;
  adminUrl: string;
  child: Child;
}

/** On machines of their own, the nodes would need none of the flags that keep them apart here. */
function startNode(folder: TempFolder, shared: string[], host: string, index: number): DemoNode {
  const name = `cp${index + 1}`;
  const dir = folder.file(name);
  const apart = [
    ...["--foreground", "--force", "--name", name, "--address", host, "--node-dir", dir, "--etcd", folder.file("etcd")],
    ...["--listen", `${host}:23790`, "--plain-listen", `unix://${dir}.sock`, "--admin-listen", `${host}:23791`],
  ];
  const child = spawnQuorate([...shared, ...apart], { cwd: folder.path });
  console.log(`$ quorate ${shared.join(" ")}    # ${name}, pid ${child.pid}`);
  return { name, host, dir, adminUrl: `http://${host}:23791`, child };
}

async function demo(folder: TempFolder): Promise<void> {
  using subnet = claimSubnet();
  await using running = new AsyncDisposableStack();
  const { etcd } = await quickestEtcd();
  folder.write("etcd", tetheredScript(etcd), 0o755);
  console.log("$ quorate token new > token");
  folder.write("token", (await quorate(["token", "new"])).stdout, 0o600);
  const hosts = [1, 2, 3].map((number) => `${subnet.prefix}.${number}`);
  const up = ["node", "up", "--peers", hosts.join(), "--token-file", "token"];
  const nodes = hosts.map((host, index) => startNode(folder, up, host, index));
  for (const { child } of nodes) running.use(child);
  for (const { child } of nodes) await child.waitForLog("serving: ", { timeoutMs: 90_000 });

  const [own] = nodes;
  const ask = async (...args: string[]): Promise<string> =>
    (await mustRun(quorateBinary(), [...args, "--preset", "node", "--preset-dir", own.dir])).stdout;
  await ask("wait");
  console.log(`$ quorate health\n${await ask("health")}`);

  await using writer = startHttpWriter(`unix://${own.dir}.sock`);
  await writer.waitForWrites();
  const { members }: ProxyStatus = await (await fetch(`${own.adminUrl}/status`)).json();
  const victim = nodes.find(({ host }) => members.some(({ inUse, url }) => inUse && url.includes(`${host}:`)))!;
  // A frozen leader would add etcd's own election, a second or two, to the pause.
  await ask("leader", "--move-off", victim.name);
  await delay(STEP_MS);
  console.log(`A client writes through ${own.name}'s proxy every 10 ms: ${writer.acknowledged.length} writes so far.`);

  const pid = Number(/runs as process (\d+)/.exec(victim.child.log())![1]);
  console.log(`\nFreezing ${victim.name}'s etcd, pid ${pid}. It still accepts connections, but answers nothing.`);
  const logged = own.child.log().length;
  const frozenAt = Date.now();
  freezeProcess(pid);
  await writer.waitForWrites(5);
  await delay(STEP_MS);
  await writer.stop();
  const said = own.child.log().slice(logged).split("\n").filter((line) => line.includes("member is"));
  console.log(`The proxy logged:\n${said.map((line) => `  ${line}`).join("\n")}`);

  const range = async (prefix: string): Promise<{ key: string }[]> =>
    (await ask("kv", "list", prefix, "--keys-only")).split("\n").map((key) => ({ key }));
  const lost = await writer.lostKeys({ range });
  console.log(`\nThe writer's longest pause: ${formatDuration(writer.longestGap(frozenAt).ms)}.`);
  console.log(
    `Writes acknowledged: ${writer.acknowledged.length}. Failed: ${writer.failures.length}. Lost: ${lost.length}.`,
  );
  if (lost.length > 0) throw new Error("etcd does not have every write that it acknowledged");
}

await buildUnlessGiven();
const scratch = useScratchFolder();
try {
  await demo(scratch);
  console.log("\nEverything is stopped and its files are deleted.");
} catch (error) {
  console.error(`error: ${messageOf(error)}`);
  Deno.exit(1);
}
