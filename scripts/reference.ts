// Writes docs/commands.md from the command definitions: deno run -A scripts/reference.ts
import { loadCommands, type LoadedCommand } from "../lib/cli/catalog.ts";
import type { Command } from "../lib/cli/command.ts";
import { EXIT_CODES, SIGNAL_EXIT_CODES } from "../lib/cli/exit-codes.ts";
import { flagName, type Flags, variableName } from "../lib/cli/flags.ts";
import { accessFlags, generalFlags } from "../lib/cli/global-flags.ts";
import type { ErrorKind } from "../lib/core/errors.ts";
import { formatDuration } from "../lib/core/units.ts";

export const REFERENCE_FILE: URL = new URL("../docs/commands.md", import.meta.url);

export const MEANINGS: Record<ErrorKind, string> = {
  "failed": "anything else",
  "usage": "a bad flag, value or input file",
  "degraded": "the cluster has quorum, but something is wrong",
  "unavailable": "no quorum, unreachable, or `--timeout` passed",
  "refused": "unsafe, conflicting, or still reserved at the deadline; nothing was changed",
  "not-found": "no such member, key or snapshot",
  "denied": "a certificate, password or token was refused",
  "unknown": "a change was sent and its outcome could not be read back",
  "read-only": "an alarm blocks writes",
  "command": "CMD failed; the message and the JSON's `exitCode` give its own code",
};

const CONVENTIONS = `
- stdout carries the result and nothing else. Logs, progress, errors and a CMD's output go to stderr. Nothing prompts.
- \`--json\` prints one JSON document, on failure too: \`{"error":{"kind":"refused","message":"…"}}\`. \`health\`, \`status\`
  and \`doctor\` print their own document at exits 3, 4 and 9. Sizes are bytes and times are RFC 3339.
- Member and cluster IDs are lower-case hex strings, as \`etcdctl member list\` prints them.
- \`MEMBER\` is a name, a k3s node's name, a hex ID, a peer URL or a client URL. An ambiguous one is refused with the
  candidates. \`--self\` stands for the member whose peer URL is on one of this node's non-loopback addresses, or
  on a managed node for the member with its name.
- Durations read \`500ms\`, \`30s\`, \`5m\`, \`1h30m\` or \`7d\`; a bare number other than 0 is refused. Sizes read \`200MB\`
  (powers of 1000) or \`2GiB\` (powers of 1024).
- A command that changes something is safe to run again: "already so" is exit 0. Its JSON has \`changed\` and \`dryRun\`,
  and \`--dry-run\` exits as the real run would.
- A flag wins over its variable, and an empty variable counts as unset. Secrets never come from the command line.
- Tables are sorted by name, unless their rows are ranked or have none. On a terminal they fit 80 columns, by moving the
  last columns under each row. In a pipe, each row is one line.
- A CMD after \`--\` gets quorate's stdin, its stderr as both stdout and stderr, and no other descriptor.
- If a change was made but its result cannot be printed, that is a warning and exit 0. \`member add\` is exit 1 then,
  unless it has \`--env-file\`, because etcd must not be started without what it prints.
- Colour and progress appear only on a terminal, and \`NO_COLOR\` is honoured. A closed pipe (\`| head\`) is not an error.
- The first SIGINT or SIGTERM asks for an orderly end, and so does \`--timeout\`. A command that is stuck, as on a mount
  that hangs, ends 15 s later. A second signal ends the process at once.`.trim();

/** Help texts are plain, so nothing in them may read as Markdown. */
function plain(text: string): string {
  return text.replace(/[\\<*_`]/g, "\\$&").replace(/(?<![\w-])--[a-z][a-z-]*/g, "`$&`");
}

function table(header: string[], rows: string[][]): string[] {
  if (rows.length === 0) return [];
  const cells = [header, ...rows].map((row) => row.map((cell) => cell.replaceAll("|", "\\|")));
  // Padded as deno fmt would, so that the file passes its check as it is written.
  const widths = header.map((_, column) => Math.max(...cells.map((row) => row[column].length)));
  cells.splice(1, 0, widths.map((width) => "-".repeat(width)));
  return [cells.map((row) => `| ${row.map((cell, column) => cell.padEnd(widths[column])).join(" | ")} |`).join("\n")];
}

function flagTable(flags: Flags): string[] {
  const hasVariables = Object.values(flags).some((flag) => flag.fromEnv);
  const rows = Object.entries(flags).map(([key, flag]) => [
    `\`${flagName(key)}${flag.placeholder ? ` ${flag.placeholder}` : ""}\``,
    ...(hasVariables ? [flag.fromEnv ? `\`${variableName(key)}\`` : ""] : []),
    [
      plain(flag.help),
      flag.required && "required",
      flag.repeatable && "repeatable",
      flag.fallback && `default: \`${flag.fallback}\``,
    ]
      .filter(Boolean).join("; "),
  ]);
  return table(["flag", ...(hasVariables ? ["variable"] : []), "meaning"], rows);
}

export function synopsis({ name, command }: LoadedCommand): string {
  const args = (command.args ?? []).map(({ name, optional, variadic, choices }) => {
    const word = `${choices?.join("|") ?? name}${variadic ? "..." : ""}`;
    return optional ? `[${word}]` : word;
  });
  const required = Object.entries(command.flags).filter(([, flag]) => flag.required)
    .map(([key, flag]) => `${flagName(key)} ${flag.placeholder}`);
  const rest = command.operatorCommand && (command.operatorCommand === "required" ? "-- CMD..." : "[-- CMD...]");
  return ["quorate", name, ...args, ...required, "[flags]", rest].filter(Boolean).join(" ");
}

function defaultTimeout({ timeoutMs }: Command): string {
  if (typeof timeoutMs === "function") return "The default `--timeout` depends on the flags.";
  return timeoutMs === 0
    ? "It has no default `--timeout`."
    : `The default \`--timeout\` is ${formatDuration(timeoutMs)}.`;
}

function commandBlocks(loaded: LoadedCommand): string[] {
  const { summary, description, args = [], flags, examples } = loaded.command;
  const sentence = `${summary[0].toUpperCase()}${summary.slice(1)}.`;
  return [
    `### ${loaded.name}`,
    `\`${synopsis(loaded)}\``,
    `${plain([sentence, description ?? []].flat().join(" "))} ${defaultTimeout(loaded.command)}`,
    ...table(["argument", "meaning"], args.map(({ name, help }) => [`\`${name}\``, plain(help)])),
    ...flagTable(flags),
    ["```sh", ...examples, "```"].join("\n"),
  ];
}

export async function renderReference(): Promise<string> {
  const commands = await loadCommands();
  const exits = [
    ["0", "", "done, or already so"],
    ...Object.entries(EXIT_CODES).map(([kind, code]) => [`${code}`, `\`${kind}\``, MEANINGS[kind as ErrorKind]]),
    [
      Object.values(SIGNAL_EXIT_CODES).join(", "),
      "`interrupted`",
      "SIGINT, SIGTERM; `proxy` exits 0 after a clean stop",
    ],
  ];
  const blocks = [
    "# Command reference",
    "`scripts/reference.ts` writes this page from the command definitions. `quorate COMMAND --help` prints a command's\n" +
    "own flags, and `quorate --help` prints those that every command takes.",
    ...table(
      ["command", "does"],
      commands.map(({ name, command }) => [`[\`${name}\`](#${name.replace(" ", "-")})`, plain(command.summary)]),
    ),
    "## Conventions",
    CONVENTIONS,
    "## Exit codes",
    ...table(["exit", "kind", "meaning"], exits),
    "## Flags of every command",
    ...flagTable({ ...accessFlags, ...generalFlags }),
    ...[...Map.groupBy(commands, ({ section }) => section.title)]
      .flatMap(([title, inSection]) => [`## ${title}`, ...inSection.flatMap(commandBlocks)]),
  ];
  return `${blocks.join("\n\n")}\n`;
}

if (import.meta.main) await Deno.writeTextFile(REFERENCE_FILE, await renderReference());
