// Child processes with captured output, which end when the test run does.
import { Buffer } from "node:buffer";
import { onPath } from "../../scripts/tools/store.ts";
import { freezeProcess } from "./freeze.ts";
import { Hopeless, until, type WaitOptions } from "./wait.ts";

export interface SpawnOptions {
  /** Added to PATH and HOME; nothing else is inherited. `undefined` removes a variable. */
  env?: Record<string, string | undefined>;
  cwd?: string;
  stdin?: string | Uint8Array;
  /** Runs under this group, by which network rules tell the process's packets from others. Needs root. */
  gid?: number;
}

export interface RunOptions extends SpawnOptions {
  timeoutMs?: number;
  /** Kills it. */
  signal?: AbortSignal;
}

export interface Result {
  code: number;
  signal: Deno.Signal | null;
  stdout: string;
  stderr: string;
  stdoutBytes: Uint8Array;
  // deno-lint-ignore no-explicit-any
  json<T = any>(): T;
}

const setpriv = onPath("setpriv");
const running = new Set<Child>();
globalThis.addEventListener("unload", () => running.forEach((child) => child.signal("SIGKILL")));

/** A prefix that has the kernel kill the command when its parent dies, however the parent dies. */
export function tether(gid?: number): string[] {
  const group = gid === undefined ? [] : [`--regid=${gid}`, "--clear-groups"];
  return setpriv ? [setpriv, "--pdeathsig=KILL", ...group, "--"] : [];
}

export function shellQuote(word: string): string {
  return `'${word.replaceAll("'", `'\\''`)}'`;
}

/** A script around a program, so that it cannot outlive the node that has started it. */
export function tetheredScript(path: string): string {
  return `#!/bin/sh\nexec ${[...tether(), path].map(shellQuote).join(" ")} "$@"\n`;
}

export function lastLines(text: string, count = 30): string {
  return text.trimEnd().split("\n").slice(-count).join("\n");
}

export class Child implements AsyncDisposable {
  readonly pid: number;
  /** Settles once the process has ended and its output has been read. */
  readonly exit: Promise<Result>;
  readonly #name: string;
  readonly #process: Deno.ChildProcess;
  readonly #chunks: Record<"stdout" | "stderr" | "both", Uint8Array[]> = { stdout: [], stderr: [], both: [] };
  #finished = false;

  constructor(program: string, args: string[], { env, cwd, stdin, gid }: SpawnOptions = {}) {
    const [command, ...rest] = [...tether(gid), program, ...args];
    const variables = Object.entries({ PATH: Deno.env.get("PATH"), HOME: Deno.env.get("HOME"), ...env });
    this.#name = [program, ...args].join(" ");
    this.#process = new Deno.Command(command, {
      args: rest,
      cwd,
      clearEnv: true,
      env: Object.fromEntries(variables.filter((entry): entry is [string, string] => entry[1] !== undefined)),
      stdin: stdin === undefined ? "null" : "piped",
      stdout: "piped",
      stderr: "piped",
    }).spawn();
    this.pid = this.#process.pid;
    running.add(this);
    // A program may exit without reading its input.
    if (stdin !== undefined) new Blob([Buffer.from(stdin)]).stream().pipeTo(this.#process.stdin).catch(() => {});
    this.exit = this.#collect();
  }

  async #collect(): Promise<Result> {
    const readers: ReadableStreamDefaultReader<Uint8Array>[] = [];
    const drained = Promise.all((["stdout", "stderr"] as const).map(async (stream) => {
      const reader = this.#process[stream].getReader();
      readers.push(reader);
      for (let next = await reader.read(); !next.done; next = await reader.read()) {
        this.#chunks[stream].push(next.value);
        this.#chunks.both.push(next.value);
      }
    }));
    const { code, signal } = await this.#process.status;
    running.delete(this);
    // A grandchild left in the background can hold the pipes open for ever.
    const giveUp = setTimeout(() => readers.forEach((reader) => reader.cancel()), 2000);
    await drained;
    clearTimeout(giveUp);
    this.#finished = true;
    const stdoutBytes = Buffer.concat(this.#chunks.stdout);
    const stderr = this.stderr();
    let stdout: string | undefined;
    return {
      code,
      signal,
      stderr,
      stdoutBytes,
      get stdout() {
        return stdout ??= stdoutBytes.toString();
      },
      json() {
        try {
          return JSON.parse(stdoutBytes.toString());
        } catch {
          throw new Error(`Expected JSON, got exit code ${code} and:\n${stdoutBytes}\n${stderr}`);
        }
      },
    };
  }

  get running(): boolean {
    return running.has(this);
  }

  stdout(): string {
    return Buffer.concat(this.#chunks.stdout).toString();
  }

  stderr(): string {
    return Buffer.concat(this.#chunks.stderr).toString();
  }

  /** Both streams so far, in order of arrival. */
  log(): string {
    return Buffer.concat(this.#chunks.both).toString();
  }

  signal(signal: Deno.Signal): void {
    try {
      if (this.running) this.#process.kill(signal);
    } catch {
      // It ended a moment ago.
    }
  }

  freeze(): void {
    if (this.running) freezeProcess(this.pid);
  }

  /** Like `until`, but gives up when the process ends, and shows its log. */
  waitFor<T>(what: string, condition: Parameters<typeof until<T>>[1], options?: WaitOptions): Promise<T> {
    return until<T>(what, async () => {
      if (!this.#finished) return await condition();
      const value = await Promise.resolve().then(condition).catch(() => undefined);
      if (value) return value;
      throw new Hopeless(`${this.#name} ended with code ${(await this.exit).code}`);
    }, { detail: () => lastLines(this.log()), ...options });
  }

  async waitForLog(pattern: string | RegExp, options?: WaitOptions): Promise<void> {
    const seen = (): boolean =>
      typeof pattern === "string" ? this.log().includes(pattern) : this.log().search(pattern) >= 0;
    await this.waitFor(`${pattern} in the log`, seen, options);
  }

  /** Asks the process to end, and kills it if it takes longer than the grace period. */
  async stop(graceMs = 15_000): Promise<Result> {
    this.signal("SIGTERM");
    this.signal("SIGCONT");
    const timer = setTimeout(() => this.signal("SIGKILL"), graceMs);
    return await this.exit.finally(() => clearTimeout(timer));
  }

  kill(): Promise<Result> {
    this.signal("SIGKILL");
    return this.exit;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.kill();
  }
}

export function spawn(program: string, args: string[], options?: SpawnOptions): Child {
  return new Child(program, args, options);
}

/** Runs a program to its end. Throws only if it overruns the timeout. */
export async function run(program: string, args: string[], options: RunOptions = {}): Promise<Result> {
  const { timeoutMs = 120_000 } = options;
  const child = spawn(program, args, options);
  let overran = false;
  const timer = setTimeout(() => {
    overran = true;
    child.signal("SIGKILL");
  }, timeoutMs);
  options.signal?.addEventListener("abort", () => child.signal("SIGKILL"));
  const result = await child.exit.finally(() => clearTimeout(timer));
  if (overran) throw new Error(`${program} ${args.join(" ")} ran past ${timeoutMs} ms:\n${lastLines(child.log())}`);
  return result;
}

/** Runs a program that has to succeed. */
export async function mustRun(program: string, args: string[], options?: RunOptions): Promise<Result> {
  const result = await run(program, args, options);
  if (result.code === 0) return result;
  throw new Error(`${program} ${args.join(" ")} ended with code ${result.code}:\n${result.stdout}${result.stderr}`);
}
