// What processes cost, from /proc.
import { setTimeout as delay } from "node:timers/promises";

export function residentBytes(pid: number): number {
  return Number(Deno.readTextFileSync(`/proc/${pid}/status`).match(/^VmRSS:\s*(\d+)/m)![1]) * 1024;
}

/** From the scheduler's nanoseconds: the ticks in /proc/PID/stat are too coarse for an idle process. */
export function cpuMs(pid: number): number {
  let nanoseconds = 0;
  for (const { name } of Deno.readDirSync(`/proc/${pid}/task`)) {
    try {
      nanoseconds += parseInt(Deno.readTextFileSync(`/proc/${pid}/task/${name}/schedstat`));
    } catch {
      // The thread ended since the listing.
    }
  }
  return nanoseconds / 1e6;
}

/** Each process's share of one core over the next `ms`, in percent. */
export async function cpuPercent(pids: number[], ms: number): Promise<number[]> {
  const before = pids.map(cpuMs);
  const startedAt = performance.now();
  await delay(ms);
  return pids.map((pid, index) => 100 * (cpuMs(pid) - before[index]) / (performance.now() - startedAt));
}

export function descriptorLimit(): number {
  return Number(Deno.readTextFileSync("/proc/self/limits").match(/^Max open files\s+\S+\s+(\d+)/m)![1]);
}
