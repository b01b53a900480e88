import type { ErrorKind } from "../core/errors.ts";
import type { Context } from "./context.ts";
import type { Flags, Values } from "./flags.ts";

/** Default deadlines, in milliseconds. */
export const TIMEOUTS = { look: 5_000, change: 300_000, none: 0 } as const;

export interface Argument {
  /** As help shows it: `MEMBER`. */
  name: string;
  help: string;
  optional?: boolean;
  /** Takes all the remaining arguments. */
  variadic?: boolean;
  choices?: readonly string[];
}

export interface Invocation<F extends Flags> {
  args: string[];
  flags: Values<F>;
  /** CMD: the words after `--`, if the command takes them. */
  operatorCommand: string[];
  /** The texts that the command line has for a flag's key. */
  given(key: string): string[];
}

export interface Command<F extends Flags = Flags> {
  /** One line, without a full stop. */
  summary: string;
  /** More for the command's own help page. */
  description?: string;
  args?: Argument[];
  flags: F;
  /** Whether `-- CMD…` may or must follow. */
  operatorCommand?: "optional" | "required";
  /** Whole command lines. */
  examples: [string, ...string[]];
  /** The default for `--timeout`. */
  timeoutMs: number | ((flags: Values<F>) => number);
  /** It keeps running, so its log lines have times. */
  longRunning?: boolean | ((flags: Values<F>) => boolean);
  /** How much longer than other commands it may take to end after a signal. */
  stopsWithinMs?(flags: Values<F>): number;
  /** Prints through `context.out`. Returns an error's kind to exit with its code without a message. */
  run(context: Context, invocation: Invocation<F>): Promise<void | ErrorKind>;
}

/** Checks `run` against the flags' types, which the command table then forgets. */
export function defineCommand<F extends Flags>(command: Command<F>): Command {
  return command as unknown as Command;
}

/** A heading of the help page. Commands are keyed by their words, "member add", and load on demand. */
export interface Section {
  title: string;
  /** Summaries for the first word of two-word commands. */
  groups?: Record<string, string>;
  commands: Record<string, () => Promise<{ default: Command }>>;
}
