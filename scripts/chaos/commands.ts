// Runs quorate's commands as a script would, and records them.
import { lastLines, type Result } from "../../tests/rig/process.ts";
import { until } from "../../tests/rig/wait.ts";
import { overlaps } from "./check/fair-time.ts";
import { type Command, seconds } from "./history.ts";
import type { Scene } from "./scene.ts";

const EXIT_DEGRADED = 3;
const EXIT_DENIED = 7;
export const EXIT_UNKNOWN = 8;
/** Done, unavailable, refused, not found (another lane removed the member) and unknown. */
const FAIR_EXITS = [0, 4, 5, 6, EXIT_UNKNOWN];
const TIMEOUT_MS = 20_000;
const OVERRUN_MS = 30_000;

export async function runCommand(
  scene: Scene,
  { name, args, timeoutMs = TIMEOUT_MS }: { name: string; args: string[]; timeoutMs?: number },
  launch: (words: string[], options: { timeoutMs: number }) => Promise<Pick<Result, "code" | "stdout" | "stderr">>,
): Promise<Command> {
  const start = scene.now();
  const words = [...name.split(" "), "--timeout", `${timeoutMs}ms`];
  const { code, stdout, stderr } = await launch(words, { timeoutMs: timeoutMs + OVERRUN_MS });
  const command = { name, args, start, end: scene.now(), code, output: stderr + stdout };
  scene.history.commands.push(command);
  const skippedAMember = name === "defrag" && code === EXIT_DEGRADED;
  const met = (kind: string): boolean =>
    scene.history.faults.some((fault) => fault.kind === kind && overlaps(fault, command));
  const metWrongClock = code === EXIT_DENIED && met("clock-step (proxy)");
  const metFullDisk = name === "defrag" && stderr.includes("no space left on device") && met("full-disk");
  const lostItsTrial = name === "node restart" && met("kill-etcd") &&
    stderr.includes("did not serve: etcd was ended by SIGKILL; the member is back on");
  if (!FAIR_EXITS.includes(code) && !skippedAMember && !metWrongClock && !metFullDisk && !lostItsTrial) {
    scene.history.mishaps.push(`"${name}" at ${seconds(start)} ended with exit ${code}: ${lastLines(stderr, 3)}`);
  }
  return command;
}

/** The reservation of a command that lost its quorum lasts until its lease runs out. */
export async function requireNoReservation(run: (name: string, args: string[]) => Promise<Command>): Promise<void> {
  let last: Command;
  await until("the last reservation to end", async () => {
    last = await run("maintenance list", ["--json", "--quiet"]);
    if (last.code !== 0) return false;
    const { localView, reservations } = JSON.parse(last.output);
    return !localView && reservations.length === 0;
  }, { timeoutMs: 90_000, intervalMs: 2000, detail: () => last.output });
}
