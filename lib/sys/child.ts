import { spawn } from "node:child_process";
import { constants } from "node:os";
import { QuorateError } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import { keepDescriptorsFromChildren } from "./descriptors.ts";
import { after, onAbort } from "./time.ts";

const KILL_AFTER_MS = 5000;
const SHELL_CODES: Record<number, string> = {
  126: "could not be started, or exited with code 126",
  127: "was not found, or exited with code 127",
};

/**
 * Runs the operator's CMD, word for word and with only `env`, and throws a `command` error unless it exits 0.
 * It writes to our stderr itself: a pipe would stay open in whatever CMD leaves running.
 */
export async function runOperatorCommand(
  argv: string[],
  env: Record<string, string>,
  signal: AbortSignal,
): Promise<void> {
  signal.throwIfAborted();
  keepDescriptorsFromChildren();
  // The runtime's own redirection leaves the child extra copies of the descriptor.
  const child = spawn("/bin/sh", ["-c", 'exec "$@" >&2', "quorate", ...argv], { env, stdio: "inherit" });
  let cancelKill = (): void => {};
  const forget = onAbort(signal, () => {
    child.kill("SIGTERM");
    cancelKill = after(KILL_AFTER_MS, () => child.kill("SIGKILL"));
  });
  // The codes are those that a shell would report.
  const { exitCode, how } = await new Promise<{ exitCode: number; how: string }>((resolve) => {
    child.on("error", ({ message }) => resolve({ exitCode: 126, how: `could not be started (${message})` }));
    child.on("exit", (code, killer) =>
      resolve(
        killer
          ? { exitCode: 128 + constants.signals[killer], how: `was ended by ${killer}` }
          : { exitCode: code ?? 1, how: SHELL_CODES[code!] ?? `exited with code ${code}` },
      ));
  });
  forget();
  cancelKill();
  signal.throwIfAborted();
  if (exitCode !== 0) {
    throw new QuorateError("command", `the command ${quote(argv[0])} ${how}`, { details: { exitCode } });
  }
}
