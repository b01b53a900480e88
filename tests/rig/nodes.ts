// Machines for managed nodes. Each has a network, a host name and a /run of its own, and a bridge joins them.
import assert from "node:assert/strict";
import { existsSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import { processesWith, sendSignal, stillRuns } from "../../lib/sys/processes.ts";
import { defaultEtcd, type EtcdRelease } from "../../scripts/tools/etcd.ts";
import { tool } from "../../scripts/tools/tool.ts";
import { EtcdClient } from "./client.ts";
import { inNamespace } from "./namespace.ts";
import type { TlsFiles } from "./pki.ts";
import { type Child, lastLines, mustRun, type Result, type RunOptions, spawn, tetheredScript } from "./process.ts";
import { quorate, quorateBinary, spawnQuorate } from "./quorate.ts";
import { tempFolder } from "./temp.ts";
import { until } from "./wait.ts";

const NETWORK = "10.0.0";
const SERVING_MS = 90_000;

async function ip(...args: string[]): Promise<void> {
  await mustRun(await tool("ip"), args);
}

/** The test's own namespace is on the bridge too. */
export async function startLan(): Promise<AsyncDisposable> {
  if (!inNamespace()) throw new Error("Machines are made only in a namespace made for the tests");
  // A bridge with no address of its own takes a port's, and changes it as ports come and go.
  await ip("link", "add", "lan", "address", "02:00:00:00:00:01", "up", "type", "bridge");
  await ip("address", "add", `${NETWORK}.254/24`, "dev", "lan");
  return { [Symbol.asyncDispose]: () => ip("link", "delete", "lan") };
}

/** In the network namespace of that process. Gives the address. */
export async function setAddress(pid: number, lastOctet: number): Promise<string> {
  const host = `${NETWORK}.${lastOctet}`;
  const stdin = `address flush dev eth0\naddress add ${host}/24 dev eth0\nlink set eth0 up\n`;
  await mustRun("nsenter", [`--target=${pid}`, "--net", await tool("ip"), "-batch", "-"], { stdin });
  return host;
}

export async function joinLan(number: number, pid: number): Promise<void> {
  await ip(...`link add to-cp${number} up master lan type veth peer name eth0 netns ${pid}`.split(" "));
  await setAddress(pid, number);
}

export class Machine {
  readonly name: string;
  dir: string;
  readonly plainUrl: string;
  host: string;
  /** Of its member, for those who keep track of it. */
  id = "";
  /** The quorate that is installed on it. */
  binary = quorateBinary();
  /** For every quorate that runs on it. */
  variables: Record<string, string> = {};
  /** The node's current run. */
  child?: Child;
  readonly #runs: Child[] = [];

  constructor(readonly fleet: Fleet, readonly number: number, readonly holder: Child) {
    this.name = `cp${number}`;
    this.host = `${NETWORK}.${number}`;
    this.dir = fleet.folder.file(this.name, "node");
    this.plainUrl = `unix://${fleet.folder.file(this.name, "run/quorate/etcd.sock")}`;
  }

  get clientUrl(): string {
    return `https://${this.host}:2379`;
  }

  get peerUrl(): string {
    return `https://${this.host}:2380`;
  }

  get running(): boolean {
    return this.child?.running ?? false;
  }

  get tls(): TlsFiles {
    return {
      ca: join(this.dir, "pki/ca.crt"),
      cert: join(this.dir, "pki/client.pem"),
      key: join(this.dir, "pki/client.pem"),
    };
  }

  /** Before a command, this runs it on the machine. */
  get enter(): string[] {
    return ["nsenter", `--target=${this.holder.pid}`, "--net", "--uts", "--mount", `--wd=${this.fleet.folder.path}`];
  }

  get env(): Record<string, string | undefined> {
    const PATH = `${this.fleet.folder.file("bin")}:${dirname(this.fleet.release.etcdctl)}:${Deno.env.get("PATH")}`;
    return { PATH, QUORATE_PRESET: undefined, QUORATE_NODE_DIR: this.dir, ...this.variables };
  }

  /** Of every run so far. */
  wholeLog(): string {
    return this.#runs.map((run) => run.log()).join("");
  }

  /** Without etcd's own lines. */
  log(): string {
    return this.wholeLog().replace(/^\{"level.*\n/gm, "");
  }

  spawn(args: string[]): Child {
    return spawnQuorate([...this.enter.slice(1), this.binary, ...args], { binary: "nsenter", env: this.env });
  }

  quorate(args: string[], options: RunOptions = {}): Promise<Result> {
    return quorate([...this.enter.slice(1), this.binary, ...args], {
      ...options,
      binary: "nsenter",
      env: this.env,
    });
  }

  /** Checks the exit code, and gives the JSON. */
  // deno-lint-ignore no-explicit-any
  async expect(code: number, ...args: string[]): Promise<any> {
    const result = await this.quorate([...args, "--json"], { timeoutMs: 240_000 });
    assert.equal(
      result.code,
      code,
      `${this.name}: ${args.join(" ")}\n${result.stderr}${result.stdout}\n${this.fleet.logs()}`,
    );
    return result.json();
  }

  /** With no flags, it is what the service runs after a boot. */
  start(...flags: string[]): Child {
    this.#runs.push(
      this.child = this.spawn(flags.length > 0 ? ["node", "up", "--foreground", ...flags] : ["node", "run"]),
    );
    return this.child;
  }

  up(peers: Machine[], ...flags: string[]): Child {
    return this.start("--peers", peers.map(({ host }) => host).join(), "--token-file", this.fleet.tokenFile, ...flags);
  }

  status(): { state?: string; why: string; clusterId?: string; etcdVersion?: string } {
    const path = join(this.dir, "status.json");
    const status = existsSync(path) ? JSON.parse(Deno.readTextFileSync(path)) : undefined;
    return status?.pid === this.child?.pid ? status : { why: "" };
  }

  async waitFor(state: string, why: RegExp = /./): Promise<void> {
    const reached = (): boolean => this.status().state === state && why.test(this.status().why);
    await this.child!.waitFor(`${this.name} to be ${state} ${why}`, reached, {
      timeoutMs: SERVING_MS,
      detail: () => this.fleet.logs(),
    });
  }

  get etcdPid(): number {
    return Number([...this.log().matchAll(/runs as process (\d+)/g)].at(-1)![1]);
  }

  client(): EtcdClient {
    return new EtcdClient(this.clientUrl, this.tls);
  }

  /** Kills the node, and every etcd or kine that it has started. */
  async powerOff(): Promise<void> {
    const started = await processesWith(`QUORATE_CHILD_OF=${this.dir}`);
    await this.child?.kill();
    started.push(...await processesWith(`QUORATE_CHILD_OF=${this.dir}`));
    for (const { pid } of started.filter(stillRuns)) sendSignal(pid, "SIGKILL");
    await until(`the processes of ${this.name} to end`, () => !started.some(stillRuns), { intervalMs: 5 });
  }

  async wipe(): Promise<void> {
    await this.powerOff();
    rmSync(this.dir, { recursive: true, force: true, maxRetries: 5 });
  }

  plug(connected: boolean): Promise<void> {
    return ip("link", "set", `to-${this.name}`, ...connected ? ["master", "lan"] : ["nomaster"]);
  }

  async moveTo(lastOctet: number): Promise<void> {
    this.host = await setAddress(this.holder.pid, lastOctet);
  }

  /** Kills the command at each line of its log that is new, until a run ends by itself. */
  async killAtEachStep(...args: string[]): Promise<Result & { kills: number }> {
    const seen = new Set<string>();
    for (let kills = 0;; kills++) {
      const child = this.spawn([...args, "--json"]);
      const isNew = (line: string): boolean => seen.size < seen.add(line.replace(/\d+/g, "")).size;
      const due = (): boolean => !child.running || child.stderr().split("\n").slice(0, -1).filter(isNew).length > 0;
      await until(`a step of ${args.join(" ")}`, due, {
        intervalMs: 2,
        timeoutMs: SERVING_MS,
        detail: () => this.fleet.logs(),
      });
      // An error is the last line, and its exit code is the result.
      const result = await (/^error/m.test(child.stderr()) ? child.exit : child.kill());
      if (result.signal === null) return Object.assign(result, { kills });
    }
  }
}

export class Fleet implements AsyncDisposable {
  readonly folder = tempFolder();
  readonly tokenFile = this.folder.file("token");
  readonly machines: Machine[] = [];

  constructor(readonly release: EtcdRelease, readonly lan: AsyncDisposable) {}

  program(name: string, path: string): string {
    return this.folder.write(`bin/${name}`, tetheredScript(path), 0o755);
  }

  async addMachine(): Promise<Machine> {
    const number = this.machines.length + 1;
    const run = this.folder.file(`cp${number}/run`);
    Deno.mkdirSync(run, { recursive: true });
    const boot =
      "for path in /var/lib/etcd /data/etcd /etc/etcd; do [ ! -d $path ] || mount -n -t tmpfs tmpfs $path; done; " +
      'mount -n --bind "$0" /run; echo "$1" > /proc/sys/kernel/hostname; "$2" link set lo up; echo booted; exec sleep 1d';
    const holder = spawn("unshare", [
      "--net",
      "--uts",
      "--mount",
      "sh",
      "-ec",
      boot,
      run,
      `cp${number}`,
      await tool("ip"),
    ]);
    const machine = new Machine(this, number, holder);
    this.machines.push(machine);
    await holder.waitForLog("booted");
    await joinLan(number, holder.pid);
    return machine;
  }

  logs(): string {
    return this.machines.map((machine) => `--- ${machine.name}\n${lastLines(machine.log(), 25)}`).join("\n");
  }

  /** Gives the cluster's ID once these, and no others, are its voters, and each of them serves. */
  async waitHealthy(machines: Machine[]): Promise<string> {
    for (const machine of machines) await machine.waitFor("serving");
    const wanted = machines.map(({ name }) => name).sort().join();
    return await until(`${wanted} to be healthy`, async () => {
      const { state, members, clusterId } = (await machines[0].quorate(["health", "--json"])).json();
      const names = members.map(({ name, learner }: { name: string; learner: boolean }) => learner ? "" : name);
      return state === "healthy" && names.sort().join() === wanted && clusterId;
    }, { timeoutMs: SERVING_MS, intervalMs: 250, detail: () => this.logs() });
  }

  form(machines: Machine[], ...flags: string[]): Promise<string> {
    for (const machine of machines) machine.up(machines, ...flags);
    return this.waitHealthy(machines);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    for (const machine of this.machines) {
      await machine.powerOff();
      await ip("link", "delete", `to-${machine.name}`).catch(() => {});
      await machine.holder.kill();
    }
    await this.lan[Symbol.asyncDispose]();
    this.folder.remove();
  }
}

export async function startFleet(size: number, release?: EtcdRelease): Promise<Fleet> {
  await using starting = new AsyncDisposableStack();
  const fleet = starting.use(new Fleet(release ?? await defaultEtcd(), await startLan()));
  fleet.program("etcd", fleet.release.etcd);
  fleet.folder.write("token", (await quorate(["token", "new"])).stdout);
  while (fleet.machines.length < size) await fleet.addMachine();
  starting.move();
  return fleet;
}
