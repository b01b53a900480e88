// etcd or kine as a process that outlives the node's own, and that the node's next process takes over.
import { QuorateError, systemReason } from "../../core/errors.ts";
import { field, RecordFormat } from "../../core/record.ts";
import { quote } from "../../core/text.ts";
import type { Logger } from "../../sys/log.ts";
import { MemoryFile } from "../../sys/memory-file.ts";
import { type ExitStatus, processesWith, type ProcessInfo, reap, sendSignal, stillRuns } from "../../sys/processes.ts";
import { after, sleep } from "../../sys/time.ts";
import type { LaunchRecord } from "../rules/child.ts";
import type { NodeStore } from "../state/store.ts";
import { ChildLog, type PassOn } from "./child-log.ts";
import { commandOptions } from "./program.ts";

/** etcd waits up to 7 s for open streams. */
export const CHILD_STOP_MS = 10_000;
const POLL_MS = 100;
const STOP_POLL_MS = 20;
/** So that a long backlog does not overrun the node's own log. */
const BACKLOG_PAUSE_MS = 5;
const MAX_LAST_CHUNKS = 8;
const LOG_NAME = "quorate-log";
const FOLDER_VARIABLE = "QUORATE_CHILD_OF";
const RECORD_VARIABLE = "QUORATE_CHILD";

const LAUNCH_FORMAT = new RecordFormat<LaunchRecord & { folderId: string }>({
  subject: "a child's launch record",
  version: 1,
  fields: {
    key: field.text,
    program: field.text,
    heldBack: field.optional(field.text),
    bindIp: field.optional(field.text),
    redated: field.optional(field.flag),
    changeId: field.optional(field.text),
    etcdVersion: field.optional(field.text),
    trusts: field.listOf(field.text),
    folderId: field.text,
  },
});

export interface Launch {
  program: string;
  args: string[];
  env?: Record<string, string>;
  cwd?: string;
  /** A child without one is stopped by the next node, and not taken over. */
  record?: LaunchRecord;
}

export interface LogTarget {
  passOn: PassOn;
  /** Taken out of the child's log. */
  secrets?: string[];
}

export type FoundChild = ProcessInfo & { record: LaunchRecord };

export class NodeChild implements AsyncDisposable {
  /** How it ended, in words that follow its name. It never settles for a child that was released. */
  readonly ended: Promise<string>;
  /** How long it gets to stop, before it is killed. */
  stopMs = CHILD_STOP_MS;
  #running = true;
  #stopping = false;
  #released = false;

  /** `exit` gives a result once the process has ended, with a status if that can be known. */
  private constructor(
    readonly pid: number,
    readonly record: LaunchRecord | undefined,
    log: ChildLog | undefined,
    exit: () => { status?: ExitStatus } | undefined,
  ) {
    this.ended = new Promise((resolve) => this.#follow(log, exit).then((how) => how !== undefined && resolve(how)));
  }

  static async start(store: NodeStore, launch: Launch, { passOn, secrets = [] }: LogTarget): Promise<NodeChild> {
    const { program, args, cwd = "/", record } = launch;
    const env = {
      ...launch.env,
      [FOLDER_VARIABLE]: await Deno.realPath(store.path),
      ...record && { [RECORD_VARIABLE]: LAUNCH_FORMAT.encode({ ...record, folderId: await folderIdOf(store.path) }) },
    };
    const options = { ...await commandOptions(store, env), cwd, stdout: "null", stderr: "null" } as const;
    const file = MemoryFile.create(LOG_NAME);
    try {
      const redirect = ["-c", `exec "$@" >> ${file.path} 2>&1`, "sh", program, ...args];
      const process = file.inheritedBy(() => new Deno.Command("/bin/sh", { ...options, args: redirect }).spawn());
      let exit: { status?: ExitStatus } | undefined;
      process.status.then((status) => exit = { status }, () => exit = {});
      return new NodeChild(process.pid, record, new ChildLog(file, passOn, secrets), () => exit);
    } catch (cause) {
      file[Symbol.dispose]();
      throw new QuorateError("failed", `cannot run ${quote(program)}: ${systemReason(cause)}`, { cause });
    }
  }

  static takeOver(found: FoundChild, { passOn, secrets = [] }: LogTarget): NodeChild {
    const file = MemoryFile.openIn(found.pid, LOG_NAME);
    const exit = (): { status?: ExitStatus } | undefined => stillRuns(found) ? undefined : { status: reap(found.pid) };
    return new NodeChild(found.pid, found.record, file && new ChildLog(file, passOn, secrets), exit);
  }

  get running(): boolean {
    return this.#running;
  }

  async #follow(
    log: ChildLog | undefined,
    exit: () => { status?: ExitStatus } | undefined,
  ): Promise<string | undefined> {
    using _log = log;
    for (let end = exit(); !this.#released; end = exit()) {
      if (end) {
        this.#running = false;
        for (let chunks = 0; chunks < MAX_LAST_CHUNKS && log?.read(true); chunks++);
        return describeExit(end.status, log?.cause);
      }
      await sleep(log?.read() ? BACKLOG_PAUSE_MS : this.#stopping ? STOP_POLL_MS : POLL_MS);
    }
  }

  /** Leaves it running, for whoever takes it over. */
  release(): void {
    this.#released = true;
  }

  /** The group is signalled, since the operator's program may be a script around the real one. */
  async stop(): Promise<void> {
    if (!this.#running || this.#released) return;
    this.#stopping = true;
    sendSignal(-this.pid, "SIGTERM");
    const cancel = after(this.stopMs, () => sendSignal(-this.pid, "SIGKILL"));
    await this.ended.finally(cancel);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }
}

function describeExit(status: ExitStatus | undefined, cause: string | undefined): string {
  // It had no chance to say why, and an earlier complaint would mislead.
  if (status?.signal === "SIGKILL") return "was ended by SIGKILL";
  if (!status) return cause ? `has ended; its last complaint was: ${cause}` : "has ended";
  const how = status.signal ? `was ended by ${status.signal}` : `exited with code ${status.code}`;
  return cause ? `${how}: ${cause}` : how;
}

/** Tells a folder from one that was made anew at the same path. */
async function folderIdOf(path: string): Promise<string> {
  const { ino, birthtime } = await Deno.stat(path);
  return `${ino} ${birthtime?.getTime()}`;
}

/** Not those of a container whose node has a folder at the same path. */
async function processesOf(store: NodeStore): Promise<(ProcessInfo & { variables: string[] })[]> {
  const path = await Deno.realPath(store.path).catch(() => undefined);
  if (path === undefined) return [];
  const here = await Deno.stat(path);
  const found = await processesWith(`${FOLDER_VARIABLE}=${path}`);
  const theirs = await Promise.all(found.map(({ pid }) => Deno.stat(`/proc/${pid}/root${path}`).catch(() => here)));
  return found.filter((_, index) => theirs[index].dev === here.dev && theirs[index].ino === here.ino);
}

/** The etcd or kine that a node of this folder has started, if it runs. */
export async function findChild(store: NodeStore): Promise<FoundChild | undefined> {
  for (const { variables, ...process } of await processesOf(store)) {
    const text = variables.find((variable) => variable.startsWith(`${RECORD_VARIABLE}=`));
    const record = LAUNCH_FORMAT.tryDecode(text?.slice(RECORD_VARIABLE.length + 1) ?? "");
    if (process.pid === process.sessionId && record?.folderId === await folderIdOf(store.path)) {
      return { ...process, record };
    }
  }
}

export async function hasChildProcess(store: NodeStore): Promise<boolean> {
  return (await processesOf(store)).length > 0;
}

/** Stops all that was started for this folder, but for `spared` and its children. Only the store's writer may. */
export async function stopLeftovers(store: NodeStore, log: Logger, spared?: FoundChild): Promise<void> {
  for (const process of await processesOf(store)) {
    if (process.sessionId === spared?.pid || !stillRuns(process)) continue;
    log.warn("stopping a process that an earlier run of this node left behind", { pid: process.pid });
    sendSignal(process.pid, "SIGTERM");
    const killAt = performance.now() + CHILD_STOP_MS;
    while (stillRuns(process) && performance.now() < killAt + 2 * CHILD_STOP_MS) {
      if (performance.now() > killAt) sendSignal(process.pid, "SIGKILL");
      await sleep(STOP_POLL_MS);
    }
    reap(process.pid);
  }
}
