// Steps that are printed for the operator to paste.
import { printable, shellWord } from "./text.ts";

export interface Step {
  what: string;
  commands: string[];
}

/** A control character cannot be pasted, so it is shown escaped, inside its quotes. */
export function commandLine(...words: string[]): string {
  return printable(words.map(shellWord).join(" "));
}

/** Moves or copies a path to a name with the time in it, so that a second attempt keeps the first one's. */
export function withDate(program: "mv" | "cp -a", path: string, suffix: string): string {
  return `${program} ${commandLine(path, path + suffix)}"$(date +%s)"`;
}
