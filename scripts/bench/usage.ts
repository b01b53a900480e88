// What processes cost, from /proc.
import { setTimeout as delay } from "node:timers/promises";
import { spawn } from "../../tests/rig/process.ts";

function memoryBytes(pid: number, field: "VmRSS" | "VmHWM"): number {
  return Number(Deno.readTextFileSync(`/proc/${pid}/status`).match(`\n${field}:\\s*(\\d+)`)![1]) * 1024;
}

export function residentBytes(pid: number): number {
  return memoryBytes(pid, "VmRSS");
}

export interface Cost {
  ms: number;
  /** Resident memory at its highest, in bytes. */
  peak: number;
}

/** Runs a program that has to succeed. */
export async function costOf([program, ...args]: string[], env: Record<string, string> = {}): Promise<Cost> {
  const startedAt = performance.now();
  await using child = spawn(program, args, { env: { QUORATE_PRESET: "none", ...env } });
  let peak = 0;
  const sampler = setInterval(() => {
    try {
      peak = Math.max(peak, memoryBytes(child.pid, "VmHWM"));
    } catch {
      // It has just ended.
    }
  }, 10);
  const { code } = await child.exit.finally(() => clearInterval(sampler));
  if (code !== 0) throw new Error(`${program} failed: ${child.log()}`);
  return { ms: performance.now() - startedAt, peak };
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
