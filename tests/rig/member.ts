// One real etcd process with a loopback address of its own.
import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import type { EtcdRelease } from "../../scripts/tools/etcd.ts";
import { freezeProcess } from "./freeze.ts";
import { inNamespace } from "./namespace.ts";
import type { TlsFiles } from "./pki.ts";
import { type Child, lastLines, shellQuote, spawn, tether } from "./process.ts";
import { Hopeless, until } from "./wait.ts";

export interface MemberSettings {
  name: string;
  host: string;
  folder: string;
  release: EtcdRelease;
  flags: string[];
  grpcOnly?: boolean;
  tls?: { server: TlsFiles; peer: TlsFiles };
  http: Deno.HttpClient;
}

export interface StartOptions {
  /** ETCD_* variables. Each replaces the flag of the same name, since etcd refuses to be given both. */
  env?: Record<string, string>;
  /** For this start only. */
  flags?: string[];
  /** Pass false when the member cannot become healthy yet, for example without a quorum. */
  wait?: boolean;
}

let nextGid = 40_000;

function variableFor(flag: string): string {
  return `ETCD_${flag.slice(2).split("=")[0].replaceAll("-", "_").toUpperCase()}`;
}

function isAlive(pid: number): boolean {
  try {
    // A zombie's main thread can be gone while others still hold its ports.
    return !/\) Z /.test(Deno.readTextFileSync(`/proc/${pid}/stat`)) ||
      [...Deno.readDirSync(`/proc/${pid}/task`)].length > 1;
  } catch {
    return false;
  }
}

export class Member {
  readonly name: string;
  readonly host: string;
  /** host:port of the client listener. */
  readonly address: string;
  readonly clientUrl: string;
  readonly peerUrl: string;
  /** Serves /health, /metrics and the JSON gateway: the client URL, unless that is gRPC only. */
  readonly httpUrl: string;
  readonly tls?: { server: TlsFiles; peer: TlsFiles };
  /** The group that marks this member's packets, inside a test namespace only. */
  readonly gid?: number = inNamespace() ? nextGid++ : undefined;
  /** Hexadecimal, as etcdctl prints it. Empty until the cluster has listed the member. */
  id = "";
  /** These three may be changed between starts. */
  dataDir: string;
  release: EtcdRelease;
  flags: string[];
  /** The --initial-cluster flags. etcd ignores them once it has data. */
  bootstrapFlags: string[] = [];
  frozen = false;
  /** Set while network rules keep the member from its peers. */
  cutOff = false;
  readonly #settings: MemberSettings;
  readonly #runs: Child[] = [];

  constructor(settings: MemberSettings) {
    const scheme = settings.tls ? "https" : "http";
    this.#settings = settings;
    this.name = settings.name;
    this.host = settings.host;
    this.address = `${this.host}:2379`;
    this.clientUrl = `${scheme}://${this.address}`;
    this.peerUrl = `${scheme}://${this.host}:2380`;
    this.httpUrl = settings.grpcOnly ? `${scheme}://${this.host}:2382` : this.clientUrl;
    this.tls = settings.tls;
    this.dataDir = this.#file("data");
    this.release = settings.release;
    this.flags = [...settings.flags];
    Deno.mkdirSync(settings.folder, { recursive: true });
  }

  #file(name: string): string {
    return join(this.#settings.folder, name);
  }

  #read(name: string): string {
    return existsSync(this.#file(name)) ? Deno.readTextFileSync(this.#file(name)) : "";
  }

  #ownFlags(): string[] {
    const tlsFlags = (prefix: string, { ca, cert, key }: TlsFiles): string[] => [
      `--${prefix}cert-file=${cert}`,
      `--${prefix}key-file=${key}`,
      `--${prefix}trusted-ca-file=${ca}`,
      `--${prefix}client-cert-auth=true`,
    ];
    return [
      `--name=${this.name}`,
      `--data-dir=${this.dataDir}`,
      `--listen-client-urls=${this.clientUrl}`,
      `--advertise-client-urls=${this.clientUrl}`,
      `--listen-peer-urls=${this.peerUrl}`,
      `--initial-advertise-peer-urls=${this.peerUrl}`,
      "--logger=zap",
      ...(this.#settings.grpcOnly ? [`--listen-client-http-urls=${this.httpUrl}`] : []),
      ...(this.tls ? [...tlsFlags("", this.tls.server), ...tlsFlags("peer-", this.tls.peer)] : []),
    ];
  }

  get #livePid(): number | undefined {
    const child = this.#runs.at(-1);
    if (child?.running) return child.pid;
    const background = Number(this.#read("pid"));
    return background && isAlive(background) ? background : undefined;
  }

  get running(): boolean {
    return this.#livePid !== undefined;
  }

  get pid(): number {
    const pid = this.#livePid;
    if (pid === undefined) throw new Error(`${this.name} is not running`);
    return pid;
  }

  /** The output of every run so far. */
  log(): string {
    return this.#read("log") + this.#runs.map((child) => child.log()).join("");
  }

  async start({ env = {}, flags = [], wait = true }: StartOptions = {}): Promise<void> {
    if (this.running) throw new Error(`${this.name} is already running`);
    const defaults = [...this.#ownFlags(), ...this.bootstrapFlags].filter((flag) => !(variableFor(flag) in env));
    this.dataDir = env.ETCD_DATA_DIR ?? this.dataDir;
    this.#runs.push(spawn(this.release.etcd, [...defaults, ...this.flags, ...flags], { env, gid: this.gid }));
    if (wait) await this.waitHealthy();
  }

  /** A command that starts this member in the background from the ETCD_* variables it is given, then exits. */
  startCommand(): string[] {
    const file = (name: string): string => shellQuote(this.#file(name));
    const etcd = [...tether(this.gid), this.release.etcd].map(shellQuote).join(" ");
    const script = [
      "#!/bin/sh",
      `env | grep '^ETCD_' > ${file("env")}`,
      ...this.#ownFlags().map((flag) => `[ -n "$${variableFor(flag)}" ] || set -- "$@" ${shellQuote(flag)}`),
      "# The subshell lasts only as long as the test process, and etcd only as long as the subshell.",
      "(",
      `  ${etcd} "$@" ${this.flags.map(shellQuote).join(" ")} &`,
      `  echo $! > ${file("pid")}`,
      `  while kill -0 ${Deno.pid} && kill -0 $!; do sleep 0.2; done 2> /dev/null`,
      `  rm -f ${file("pid")}`,
      `) < /dev/null >> ${file("log")} 2>&1 &`,
      `for _ in $(seq 100); do [ -s ${file("pid")} ] && break; sleep 0.02; done`,
    ];
    Deno.writeTextFileSync(this.#file("start.sh"), script.join("\n") + "\n", { mode: 0o755 });
    return [this.#file("start.sh")];
  }

  /** The ETCD_* variables that the last `startCommand` run was given. */
  receivedEnv(): Record<string, string> {
    return Object.fromEntries([...this.#read("env").matchAll(/^(\w+)=(.*)$/gm)].map((match) => [match[1], match[2]]));
  }

  /** The body of a GET on the member's HTTP port. */
  async get(path: string, timeoutMs = 2000): Promise<string> {
    const signal = AbortSignal.timeout(timeoutMs);
    return await (await fetch(this.httpUrl + path, { client: this.#settings.http, signal })).text();
  }

  /** One sample from /metrics, by its name and any labels exactly as printed. */
  async metric(name: string): Promise<number | undefined> {
    const line = (await this.get("/metrics")).split("\n").find((line) => line.startsWith(`${name} `));
    return line === undefined ? undefined : Number(line.slice(name.length));
  }

  async waitHealthy(timeoutMs = 30_000): Promise<void> {
    await until(`${this.name} to be healthy`, async () => {
      if (!this.running) throw new Hopeless("it is not running");
      return JSON.parse(await this.get("/health")).health === "true";
    }, { timeoutMs, detail: () => lastLines(this.log(), 15) });
  }

  #signal(signal: Deno.Signal): void {
    const pid = this.#livePid;
    try {
      if (pid !== undefined) Deno.kill(pid, signal);
    } catch (error) {
      if (!(error instanceof Deno.errors.NotFound)) throw error;
    }
  }

  async #end(signal: Deno.Signal): Promise<void> {
    this.#signal(signal);
    this.thaw();
    await until(`${this.name} to end`, () => !this.running, { intervalMs: 5 });
    await this.#runs.at(-1)?.exit;
  }

  /** SIGTERM: a leader hands over first. */
  async stop(): Promise<void> {
    // etcd that is still waiting to join a cluster can ignore SIGTERM.
    const timer = setTimeout(() => this.#signal("SIGKILL"), 15_000);
    await this.#end("SIGTERM").finally(() => clearTimeout(timer));
  }

  kill(): Promise<void> {
    return this.#end("SIGKILL");
  }

  /** SIGSTOP: the kernel still accepts connections, but nothing answers. */
  freeze(): void {
    freezeProcess(this.pid);
    this.frozen = true;
  }

  thaw(): void {
    this.#signal("SIGCONT");
    this.frozen = false;
  }

  /** Kills the member and deletes its data. */
  async wipe(): Promise<void> {
    await this.kill();
    rmSync(this.dataDir, { recursive: true, force: true });
  }
}
