import { readdirSync, readFileSync } from "node:fs";

const LIMIT_MS = 10_000;

function threadRuns(pid: number, thread: string): boolean {
  try {
    return !/\) [TZX] [^)]*$/.test(readFileSync(`/proc/${pid}/task/${thread}/stat`, "latin1"));
  } catch {
    return false;
  }
}

/**
 * Sends SIGSTOP, and returns once it has taken effect. The kernel leaves the signal to one thread, and on a busy machine
 * the others can answer a whole request before that one runs.
 */
export function freezeProcess(pid: number): void {
  Deno.kill(pid, "SIGSTOP");
  const giveUpAt = performance.now() + LIMIT_MS;
  const nap = new Int32Array(new SharedArrayBuffer(4));
  while (readdirSync(`/proc/${pid}/task`).some((thread) => threadRuns(pid, thread))) {
    if (performance.now() > giveUpAt) throw new Error(`process ${pid} did not stop`);
    Atomics.wait(nap, 0, 0, 0.2);
  }
}
