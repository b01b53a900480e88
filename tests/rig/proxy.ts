// A running `quorate proxy` with its admin endpoint.
import { freePort } from "./addresses.ts";
import type { Cluster } from "./cluster.ts";
import type { Child, Result, SpawnOptions } from "./process.ts";
import { type Build, spawnQuorate } from "./quorate.ts";
import { tempFolder } from "./temp.ts";

export interface ProxyOptions extends SpawnOptions, Build {
  /** What to wait for after starting. Defaults to "readyz". */
  wait?: "readyz" | "healthz" | "none";
  /** The IP address to listen on. Defaults to one that the cluster's certificates cover. */
  host?: string;
  port?: number;
  stateDir?: string;
  /** Also takes clients in plain text, at `plainUrl`. */
  plain?: boolean;
}

export class RunningProxy implements AsyncDisposable {
  readonly host: string;
  readonly port: number;
  /** host:port */
  readonly address: string;
  readonly url: string;
  readonly plainUrl: string;
  readonly adminUrl: string;
  readonly stateDir: string;
  /** The current run. */
  child!: Child;
  readonly #folder = tempFolder();
  readonly #options: ProxyOptions;
  #args: string[];

  constructor(target: Cluster | string[], extraArgs: string[], options: ProxyOptions) {
    this.#args = [...(Array.isArray(target) ? target : target.quorateFlags), ...extraArgs];
    this.#options = options;
    this.host = options.host ?? (Array.isArray(target) ? "127.0.0.1" : target.freeAddress());
    this.port = options.port ?? freePort(this.host);
    const host = this.host.includes(":") ? `[${this.host}]` : this.host;
    const secure = this.#args.some((arg) => arg.includes("https://") || arg.startsWith("--cacert"));
    let adminPort = this.port;
    while (adminPort === this.port) adminPort = freePort(this.host);
    this.address = `${host}:${this.port}`;
    this.url = `${secure ? "https" : "http"}://${this.address}`;
    this.plainUrl = `unix://${this.#folder.file("etcd.sock")}`;
    this.adminUrl = `http://${host}:${adminPort}`;
    this.stateDir = options.stateDir ?? this.#folder.path;
  }

  get pid(): number {
    return this.child.pid;
  }

  log(): string {
    return this.child.log();
  }

  /** Starts on the same addresses and state folder. `args` replaces the cluster's flags and the extra arguments. */
  async start({ args = this.#args, wait = this.#options.wait ?? "readyz" } = {}): Promise<void> {
    this.#args = args;
    const listen = ["--listen", this.address, "--admin-listen", this.adminUrl.slice("http://".length)];
    if (this.#options.plain) listen.push("--plain-listen", this.plainUrl);
    this.child = spawnQuorate(["proxy", ...listen, "--state-dir", this.stateDir, ...args], this.#options);
    if (wait === "none") return;
    await this.child.waitFor(`the proxy's /${wait}`, async () => (await this.admin(`/${wait}`)).status === 200);
  }

  async restart(options?: Parameters<RunningProxy["start"]>[0]): Promise<void> {
    await this.stop();
    await this.start(options);
  }

  async admin(path: string): Promise<{ status: number; body: string }> {
    const response = await fetch(this.adminUrl + path, { signal: AbortSignal.timeout(5000) });
    return { status: response.status, body: await response.text() };
  }

  // deno-lint-ignore no-explicit-any
  async status<T = any>(): Promise<T> {
    return JSON.parse((await this.admin("/status")).body);
  }

  async metrics(): Promise<string> {
    return (await this.admin("/metrics")).body;
  }

  /** The sum of a metric's samples that carry all the given labels. */
  async metric(name: string, labels: Record<string, string> = {}): Promise<number> {
    return (await this.metrics()).split("\n")
      .filter((line) => line.startsWith(`${name} `) || line.startsWith(`${name}{`))
      .filter((line) => Object.entries(labels).every(([label, value]) => line.includes(`${label}="${value}"`)))
      .reduce((sum, line) => sum + Number(line.slice(line.lastIndexOf(" "))), 0);
  }

  stop(): Promise<Result> {
    return this.child.stop();
  }

  kill(): Promise<Result> {
    return this.child.kill();
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.child?.kill();
    this.#folder.remove();
  }
}

export async function startProxy(
  target: Cluster | string[],
  extraArgs: string[] = [],
  options: ProxyOptions = {},
): Promise<RunningProxy> {
  const proxy = new RunningProxy(target, extraArgs, options);
  try {
    await proxy.start();
    return proxy;
  } catch (error) {
    await proxy[Symbol.asyncDispose]();
    throw error;
  }
}
