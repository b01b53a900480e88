import { tool } from "../../scripts/tools/tool.ts";
import type { Member } from "./member.ts";
import { type Child, spawn } from "./process.ts";

/** Delays each sync of the member's until it is stopped or disposed. */
export async function slowDisk(member: Member, delayMs: number): Promise<Child> {
  const delay = ["-e", "trace=fdatasync", "-e", `inject=fdatasync:delay_enter=${delayMs}ms`];
  const tracer = spawn(await tool("strace"), ["-f", "-o", "/dev/null", ...delay, "-p", String(member.pid)]);
  await tracer.waitForLog("attached");
  return tracer;
}
