import { groupSummary, type LoadedCommand } from "../../catalog.ts";
import { flagName, type Flags } from "../../flags.ts";
import { globalFlags } from "../../global-flags.ts";

const PATH_NAMES = ["FILE", "DIR", "PATH", "LOCATION", "SNAPSHOT"];

export interface Word {
  name: string;
  help: string;
}

export interface FlagWord extends Word {
  /** Absent for a switch. */
  value?: { choices: readonly string[]; files: boolean };
}

/** What may follow these command words. */
export interface Page {
  /** "quorate", "quorate member", "quorate member add". */
  path: string;
  /** Subcommands, or an argument's choices. */
  words: Word[];
  files: boolean;
  flags: FlagWord[];
}

export interface Completions {
  pages: Page[];
  /** They may come anywhere. */
  globals: FlagWord[];
}

export function describeCompletions(commands: LoadedCommand[]): Completions {
  const pages = new Map<string, Page>();
  const page = (path: string): Page =>
    pages.get(path) ?? pages.set(path, { path, words: [], files: false, flags: [] }).get(path)!;
  page("quorate").flags = [{ name: "--version", help: "print the version" }];
  for (const { name, command } of commands) {
    const [first, second] = name.split(" ");
    if (!pages.has(`quorate ${first}`)) {
      page("quorate").words.push({ name: first, help: second ? groupSummary(first) : command.summary });
    }
    if (second) page(`quorate ${first}`).words.push({ name: second, help: command.summary });
    Object.assign(page(`quorate ${name}`), {
      words: (command.args ?? []).flatMap(({ choices = [], help }) => choices.map((name) => ({ name, help }))),
      files: (command.args ?? []).some((argument) => PATH_NAMES.includes(argument.name)),
      flags: flagWords(command.flags),
    });
  }
  return { pages: [...pages.values()], globals: [...flagWords(globalFlags), { name: "--help", help: "print help" }] };
}

function flagWords(flags: Flags): FlagWord[] {
  return Object.entries(flags).map(([key, { help, placeholder, choices = [] }]) => ({
    name: flagName(key),
    help,
    value: placeholder === undefined ? undefined : { choices, files: PATH_NAMES.includes(placeholder) },
  }));
}

/** The global flags whose value could be mistaken for a command word. */
export function valuedGlobals({ globals }: Completions): string[] {
  return globals.filter((flag) => flag.value).map((flag) => flag.name);
}

/** The arms of a `case "$page $flag"` in bash or zsh: one for each flag that takes a value. */
export function valueArms(
  { pages, globals }: Completions,
  action: (value: NonNullable<FlagWord["value"]>) => string,
): string {
  const arms = (prefix: string, flags: FlagWord[]): string[] =>
    flags.flatMap(({ name, value }) => value ? `    ${prefix}" ${name}") ${action(value)}; return ;;` : []);
  return [...pages.flatMap((page) => arms(`"${page.path}"`, page.flags)), ...arms("*", globals)].join("\n");
}
