// Processes that are not, or no longer, the runtime's own children.
import { constants } from "node:os";
import { orUndefined } from "../core/errors.ts";
import { bootId } from "./boot.ts";

const WNOHANG = 1;

export interface ProcessInfo {
  pid: number;
  sessionId: number;
  /** In clock ticks since the boot. With the ID, it tells one process from every other. */
  startedAt: string;
}

export interface ExitStatus {
  code: number;
  signal: string | null;
}

/** Nothing, once it has ended. A zombie's other threads may still hold its ports. */
export function processInfo(pid: number): ProcessInfo | undefined {
  const stat = orUndefined(() => Deno.readTextFileSync(`/proc/${pid}/stat`));
  const fields = stat?.slice(stat.lastIndexOf(")") + 2).split(" ");
  if (!fields || (fields[0] === "Z" && Number(fields[17]) <= 1)) return undefined;
  return { pid, sessionId: Number(fields[3]), startedAt: fields[19] };
}

export function stillRuns({ pid, startedAt }: ProcessInfo): boolean {
  return processInfo(pid)?.startedAt === startedAt;
}

/** Names a process among those of all machines and boots. Nothing, once it has ended. */
export function processMark(pid: number): string | undefined {
  const info = processInfo(pid);
  return info && `${pid}/${info.startedAt}/${bootId()}`;
}

export function runsHere(mark: string): boolean {
  return processMark(parseInt(mark)) === mark;
}

/** Those that this user may look into, and that have this assignment among their variables. */
export async function processesWith(assignment: string): Promise<(ProcessInfo & { variables: string[] })[]> {
  const pids = (await Array.fromAsync(Deno.readDir("/proc"), ({ name }) => Number(name))).filter(Boolean);
  const found = [];
  for (const pid of pids) {
    const variables = (await Deno.readTextFile(`/proc/${pid}/environ`).catch(() => "")).split("\0");
    const info = variables.includes(assignment) ? processInfo(pid) : undefined;
    if (info) found.push({ ...info, variables });
  }
  return found;
}

/** The ID in a file may be an earlier run's, or another namespace's. */
export async function hasOpen(pid: number, path: string): Promise<boolean> {
  const linkOf = ({ name }: Deno.DirEntry): Promise<string> => Deno.readLink(`/proc/${pid}/fd/${name}`).catch(() => "");
  const links = await Array.fromAsync(Deno.readDir(`/proc/${pid}/fd`), linkOf).catch((): string[] => []);
  return links.includes(await Deno.realPath(path));
}

/** A negative ID means that process group. */
export function sendSignal(pid: number, signal: Deno.Signal): void {
  try {
    Deno.kill(pid, signal);
  } catch (error) {
    if (!(error instanceof Deno.errors.NotFound)) throw error;
  }
}

/** How a child from before `replaceProcess` has ended. Nothing, for one that is another's child. */
export function reap(pid: number): ExitStatus | undefined {
  const libc = Deno.dlopen("libc.so.6", { waitpid: { parameters: ["i32", "buffer", "i32"], result: "i32" } });
  const status = new Int32Array(1);
  const reaped = libc.symbols.waitpid(pid, status, WNOHANG) === pid;
  libc.close();
  const signal = Object.entries(constants.signals).find(([, number]) => number === (status[0] & 0x7f))?.[0] ?? null;
  return reaped ? { code: status[0] >> 8, signal } : undefined;
}

/** Runs another program as this process, whose ID and children stay. It returns only if that fails. */
export function replaceProcess(argv: string[], env: Record<string, string>): void {
  const libc = Deno.dlopen("libc.so.6", { execve: { parameters: ["buffer", "buffer", "buffer"], result: "i32" } });
  const texts = [argv, Object.entries(env).map(([name, value]) => `${name}=${value}`)]
    .map((words) => words.map((word) => new TextEncoder().encode(`${word}\0`)));
  const [args, variables] = texts.map((words) =>
    BigUint64Array.of(...words.map((word) => Deno.UnsafePointer.value(Deno.UnsafePointer.of(word))), 0n)
  );
  libc.symbols.execve(texts[0][0], args, variables);
  libc.close();
}

/** A core dump of this process, or of its children, then holds none of their memory. */
export function keepMemoryOutOfCoreDumps(): void {
  orUndefined(() => Deno.writeTextFileSync("/proc/self/coredump_filter", "0"));
}
