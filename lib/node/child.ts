// etcd or kine as the node's child.
import { delimiter, join, resolve } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { QuorateError, systemReason } from "../core/errors.ts";
import { textAt, tryParseJson } from "../core/json.ts";
import { printable, quote } from "../core/text.ts";
import { keepDescriptorsFromChildren } from "../sys/descriptors.ts";
import { statIfExists } from "../sys/files.ts";
import type { Logger } from "../sys/log.ts";
import { after, sleep, tidyUp } from "../sys/time.ts";
import type { NodeFolder } from "./state/folder.ts";

/** etcd waits up to 7 s for open streams. */
export const CHILD_STOP_MS = 10_000;
const MARK = "QUORATE_CHILD_OF";
const MAX_LINE_LENGTH = 64_000;
const LAST_LINES_WAIT_MS = 500;
const USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

export interface ChildOptions {
  folder: NodeFolder;
  /** Gets each line of its log. */
  passOn(line: string): void;
  env?: Record<string, string>;
  cwd?: string;
  /** Taken out of its log. */
  secrets?: string[];
}

/** Gives the absolute path. */
export async function findProgram(written: string, flag: string, env: Record<string, string>): Promise<string> {
  const folders = (env.PATH ?? USUAL_PATH).split(delimiter).filter((folder) => folder.startsWith("/"));
  for (const path of written.includes("/") ? [resolve(written)] : folders.map((folder) => join(folder, written))) {
    const info = await statIfExists(path).catch(() => undefined);
    if (info?.isFile && info.mode! & 0o111) return path;
  }
  const where = written.includes("/") ? "is not a program" : "is not on PATH";
  throw new QuorateError("usage", `${quote(written)} ${where}; install it, or give its path as ${flag}`);
}

/** It gets none of our variables: an `ETCD_*` one would steer it, and `NOTIFY_SOCKET` would let it speak for us. */
export async function commandFor(
  program: string,
  args: string[],
  { folder, env, cwd }: Pick<ChildOptions, "folder" | "env" | "cwd">,
): Promise<Deno.Command> {
  const owner = await folder.owner().catch(() => undefined);
  keepDescriptorsFromChildren();
  return new Deno.Command(program, {
    args,
    cwd: cwd ?? "/",
    clearEnv: true,
    env: { PATH: USUAL_PATH, ...env },
    ...owner && { uid: owner.uid!, gid: owner.gid! },
    // A terminal's Ctrl-C must reach only the node, which stops its child in good order.
    detached: true,
    stdin: "null",
    stdout: "piped",
    stderr: "piped",
  });
}

export class NodeChild implements AsyncDisposable {
  /** How it ended, in words that follow its name. */
  readonly ended: Promise<string>;
  #running = true;
  #lastWords = "";
  #fatal = false;

  private constructor(readonly process: Deno.ChildProcess, readonly options: ChildOptions) {
    const read = Promise.all([process.stdout, process.stderr].map((stream) => this.#read(stream)));
    this.ended = process.status.then(async ({ code, signal }) => {
      this.#running = false;
      await tidyUp(() => read, LAST_LINES_WAIT_MS);
      // It had no chance to say why, and an earlier complaint would mislead.
      if (signal === "SIGKILL") return "was ended by SIGKILL";
      return `${signal ? `was ended by ${signal}` : `exited with code ${code}`}${
        this.#lastWords && `: ${this.#lastWords}`
      }`;
    });
  }

  static async start(program: string, args: string[], options: ChildOptions): Promise<NodeChild> {
    const env = { ...options.env, [MARK]: await Deno.realPath(options.folder.path) };
    try {
      return new NodeChild((await commandFor(program, args, { ...options, env })).spawn(), options);
    } catch (cause) {
      throw new QuorateError("failed", `cannot run ${quote(program)}: ${systemReason(cause)}`, { cause });
    }
  }

  get running(): boolean {
    return this.#running;
  }

  async #read(stream: ReadableStream<Uint8Array<ArrayBuffer>>): Promise<void> {
    let partial = "";
    for await (const text of stream.pipeThrough(new TextDecoderStream())) {
      const lines = (partial + text).split("\n");
      partial = lines.pop()!.slice(0, MAX_LINE_LENGTH);
      for (const line of lines) this.#note(line);
    }
    if (partial !== "") this.#note(partial);
  }

  #note(raw: string): void {
    const safe = (this.options.secrets ?? []).reduce((text, secret) => text.replaceAll(secret, "…"), raw);
    // kine colours its log even into a pipe.
    const line = printable(stripVTControlCharacters(safe).trimEnd());
    this.options.passOn(`${line}\n`);
    // A usage text or a stack follows the line that gives the cause.
    const fatal = /^(flag provided|invalid (boolean )?value|panic:|FATA\[)|"level":"(fatal|panic)"|level=fatal/.test(
      line,
    );
    if (this.#fatal || line.trim() === "") return;
    const entry = line.startsWith("{") && (fatal || !line.includes('"level":"info"')) ? tryParseJson(line) : undefined;
    if (line.startsWith("{") && !entry) return;
    this.#fatal = fatal;
    this.#lastWords = (entry ? [textAt(entry, "msg"), textAt(entry, "error")].filter(Boolean).join(": ") : line).slice(
      0,
      300,
    );
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (!this.#running) return;
    signalGroup(this.process.pid, "SIGTERM");
    const cancel = after(CHILD_STOP_MS, () => signalGroup(this.process.pid, "SIGKILL"));
    await this.ended.finally(cancel);
  }
}

/** The group, since the operator's program may be a script around the real one. */
function signalGroup(pid: number, signal: Deno.Signal): void {
  sendSignal(-pid, signal);
}

export function sendSignal(pid: number, signal: Deno.Signal): void {
  try {
    Deno.kill(pid, signal);
  } catch (error) {
    if (!(error instanceof Deno.errors.NotFound)) throw error;
  }
}

/** A node that was killed leaves its child behind. Call it only under one of the folder's locks. */
export async function stopLeftovers(folder: NodeFolder, log: Logger): Promise<void> {
  const mark = `\0${MARK}=${await Deno.realPath(folder.path)}\0`;
  const isOurs = async (pid: number): Promise<boolean> =>
    `\0${await Deno.readTextFile(`/proc/${pid}/environ`).catch(() => "")}`.includes(mark);
  const pids = (await Array.fromAsync(Deno.readDir("/proc"), ({ name }) => Number(name))).filter(Boolean);
  for (const pid of pids) {
    if (!await isOurs(pid)) continue;
    log.warn("stopping a process that an earlier run of this node left behind", { pid });
    sendSignal(pid, "SIGTERM");
    const killAt = performance.now() + CHILD_STOP_MS;
    for (; await isOurs(pid) && performance.now() < 2 * CHILD_STOP_MS + killAt; await sleep(20)) {
      if (performance.now() > killAt) sendSignal(pid, "SIGKILL");
    }
  }
}
