import { Argument, Command as Parser, CommanderError, Option } from "commander";
import manifest from "../../deno.json" with { type: "json" };
import { QuorateError } from "../core/errors.ts";
import { commandNames, groupSummary, loadCommands, type LoadedCommand } from "./catalog.ts";
import { etcdctlHint } from "./etcdctl-hints.ts";
import { flagName, type Flags } from "./flags.ts";
import { accessFlags, generalFlags, globalFlags } from "./global-flags.ts";

export const DESCRIPTION = "One etcd address that survives its members, and the tools to look after them.";

const FIRST_EXAMPLES = ["quorate proxy --endpoints 10.0.0.1", "quorate health", "quorate member remove --help"];
const GLOBAL_FLAGS_NOTE = '"quorate --help" lists the flags of every command, such as --endpoints.';

export interface Parsed extends LoadedCommand {
  args: string[];
  operatorCommand: string[];
  /** The texts that the command line has for a flag's key. */
  given(key: string): string[];
}

/** Returns the command to run, or the text of a help page or the version. */
export async function parseCommandLine(argv: string[]): Promise<Parsed | string> {
  const name = nameIn(argv);
  const hint = name === undefined && etcdctlHint(leadingWords(argv));
  if (hint) throw new QuorateError("usage", hint);
  const commands = await loadCommands(name === undefined ? undefined : [name]);
  const dashes = name !== undefined && commands[0].command.operatorCommand ? argv.indexOf("--") : -1;
  const operatorCommand = dashes < 0 ? [] : argv.slice(dashes + 1);
  const texts = new Map<string, string[]>();
  let printed = "";
  let parsed: Parsed | undefined;

  const root = new Parser("quorate").description(DESCRIPTION)
    .version(`quorate ${manifest.version}`, "-V, --version", "print the version")
    .helpOption("-h, --help", "print this page").helpCommand(false).exitOverride()
    .configureOutput({ writeOut: (text) => printed += text, writeErr: () => {}, getOutHasColors: () => false })
    .addHelpText("after", examples(FIRST_EXAMPLES));
  addFlags(root.optionsGroup("Reaching the cluster (each also as QUORATE_<FLAG>):"), accessFlags, texts);
  addFlags(root.optionsGroup("General:"), generalFlags, texts);
  for (const loaded of commands) {
    const parser = addCommand(root, loaded);
    addFlags(parser, loaded.command.flags, texts);
    parser.action(() =>
      void (parsed = { ...loaded, args: parser.args, operatorCommand, given: (key) => texts.get(key) ?? [] })
    );
  }

  const words = dashes < 0 ? argv : argv.slice(0, dashes);
  try {
    root.parse(words[0] === "help" ? [...words.slice(1), "--help"] : words, { from: "user" });
  } catch (error) {
    if (!(error instanceof CommanderError)) throw error;
    if (error.exitCode === 0) return printed;
    throw usageError(error, name, argv);
  }
  if (operatorCommand.length === 0 && (dashes >= 0 || parsed!.command.operatorCommand === "required")) {
    throw new QuorateError("usage", `the command to run must follow "--"; see "quorate ${name} --help"`);
  }
  return parsed!;
}

function leadingWords(argv: string[]): string[] {
  const valued = Object.entries(globalFlags).filter(([, flag]) => flag.placeholder).map(([key]) => flagName(key));
  return argv.filter((word, index) => !word.startsWith("-") && !valued.includes(argv[index - 1])).slice(0, 2);
}

/** Finds the command ahead of the parser, so that only its code is loaded. */
function nameIn(argv: string[]): string | undefined {
  const words = leadingWords(argv);
  return commandNames().find((name) => name === words[0] || name === words.join(" "));
}

function addCommand(root: Parser, { name, section, command }: LoadedCommand): Parser {
  const [first, second] = name.split(" ");
  const parent = second === undefined ? root : root.commands.find((group) => group.name() === first) ??
    root.command(first).description(groupSummary(first)).helpGroup(`${section.title}:`).helpCommand(false)
      .addHelpText("after", examples(command.examples.slice(0, 1)));
  const sentence = `${command.summary[0].toUpperCase()}${command.summary.slice(1)}.`;
  const parser = parent.command(second ?? first).summary(command.summary)
    .description(command.description ? `${sentence}\n\n${command.description}` : sentence)
    .addHelpText("after", `\n${GLOBAL_FLAGS_NOTE}\n${examples(command.examples)}`);
  if (parent === root) parser.helpGroup(`${section.title}:`);
  for (const { name, help, optional, variadic, choices } of command.args ?? []) {
    const spelled = `${name}${variadic ? "..." : ""}`;
    const argument = new Argument(optional ? `[${spelled}]` : `<${spelled}>`, help);
    parser.addArgument(choices ? argument.choices(choices) : argument);
  }
  if (command.operatorCommand) {
    parser.usage(`${parser.usage()} ${command.operatorCommand === "required" ? "-- CMD..." : "[-- CMD...]"}`);
  }
  return parser;
}

function addFlags(parser: Parser, flags: Flags, texts: Map<string, string[]>): void {
  for (const [key, flag] of Object.entries(flags)) {
    const notes = [
      flag.required && "required",
      flag.repeatable && "repeatable",
      flag.fallback && `default: ${flag.fallback}`,
    ].filter(Boolean);
    const option = new Option(
      flag.placeholder ? `${flagName(key)} <${flag.placeholder}>` : flagName(key),
      notes.length > 0 ? `${flag.help} (${notes.join("; ")})` : flag.help,
    );
    parser.addOption(option);
    parser.on(`option:${option.name()}`, (value?: string) => {
      // With an unset shell variable, "--holder $X --json" would take the next flag for the value.
      if (value?.startsWith("--") && !flag.takesFlag) {
        throw new QuorateError("usage", `${flagName(key)} needs a value, but another flag follows it`);
      }
      texts.set(key, [...texts.get(key) ?? [], value ?? "true"]);
    });
  }
}

function examples(lines: string[]): string {
  return `\nExample${lines.length > 1 ? "s" : ""}:\n${lines.map((line) => `  ${line}`).join("\n")}`;
}

function usageError(error: CommanderError, name: string | undefined, argv: string[]): QuorateError {
  const [first] = leadingWords(argv);
  const inGroup = commandNames().filter((known) => known.startsWith(`${first} `)).map((known) => known.split(" ")[1]);
  const page = ["quorate", name ?? (inGroup.length > 0 ? first : []), "--help"].flat().join(" ");
  const missing = inGroup.length > 0 ? `"${first}" needs one of ${inGroup.join(", ")}` : "no command was given";
  // What was not understood may be a secret: --password=hunter2, -phunter2, or the value after "kv put KEY".
  const said = error.message.replace(/^error: /, "").replace(/^(unknown option '[^=']*)=.*'/, "$1'")
    .replace(/^(unknown option '-[^-]).*'/, "$1'").replace(/^(too many arguments.*? got \d+).*/s, "$1")
    .replace(/\.?\n/g, " ").replace(/\.$/, "");
  return new QuorateError("usage", `${error.code === "commander.help" ? missing : said}; see "${page}"`);
}
