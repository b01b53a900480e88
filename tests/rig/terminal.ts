// A real terminal with a shell in it: tmux, on a socket of its own.
import { tool } from "../../scripts/tools/tool.ts";
import { type Child, mustRun, shellQuote, spawn } from "./process.ts";
import { quorateBinary } from "./quorate.ts";
import { tempFolder } from "./temp.ts";
import { until } from "./wait.ts";

const TMUX = await tool("tmux");

export class Terminal implements AsyncDisposable {
  readonly #folder = tempFolder();
  readonly #flags = ["-u", "-f", "/dev/null", "-S", this.#folder.file("tmux")];
  readonly #server: Child;

  constructor(env: Record<string, string>) {
    const shell = { SHELL: "/bin/sh", LANG: "C.UTF-8", QUORATE_PRESET: "none", ...env };
    this.#server = spawn(TMUX, [...this.#flags, "-D"], { env: shell });
  }

  async tmux(...args: string[]): Promise<string> {
    // Without -N, a command would start a second server if ours were not ready.
    return (await mustRun(TMUX, [...this.#flags, "-N", ...args])).stdout;
  }

  /** Types a line at the shell, where `quorate` is the build under test. */
  async type(line: string): Promise<void> {
    await this.tmux(
      "send-keys",
      "-l",
      line.replace(/\bquorate\b/, shellQuote(quorateBinary())),
      ";",
      "send-keys",
      "Enter",
    );
  }

  /** Waits until the screen matches, and gives it. */
  async shows(pattern: RegExp): Promise<string> {
    let screen = "";
    const matches = async (): Promise<boolean> => pattern.test(screen = await this.tmux("capture-pane", "-p"));
    await until(`${pattern} on the screen`, matches, { detail: () => screen });
    return screen;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#server.stop();
    this.#folder.remove();
  }
}

/** It has 80 columns and 24 rows, and its prompt is "ready>". */
export async function openTerminal(env: Record<string, string> = {}): Promise<Terminal> {
  const terminal = new Terminal(env);
  // dash has job control, and unlike bash it does not mend the terminal's modes itself.
  const session = ["new-session", "-d", "-x", "80", "-y", "24", "PS1='ready> ' exec sh -i"];
  await until("tmux", () => terminal.tmux(...session).then(() => true));
  await terminal.shows(/ready>/);
  return terminal;
}
