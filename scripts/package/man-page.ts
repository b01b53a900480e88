// quorate(1), from the same definitions as --help.
import type { LoadedCommand } from "../../lib/cli/catalog.ts";
import { EXIT_CODES } from "../../lib/cli/exit-codes.ts";
import { flagName, type Flags, variableName } from "../../lib/cli/flags.ts";
import { accessFlags, generalFlags } from "../../lib/cli/global-flags.ts";
import { DESCRIPTION } from "../../lib/cli/parse.ts";
import type { ErrorKind } from "../../lib/core/errors.ts";
import { MEANINGS, synopsis } from "../reference.ts";

/** Text that roff prints as it is, so that an example can be pasted. */
function roff(text: string): string {
  const glyphs: Record<string, string> = {
    "\\": "\\e",
    "-": "\\-",
    "'": "\\(aq",
    '"': "\\(dq",
    "`": "\\(ga",
    "~": "\\(ti",
    "^": "\\(ha",
    "…": "...",
  };
  const unicode = (glyph: string): string =>
    `\\[u${glyph.codePointAt(0)!.toString(16).toUpperCase().padStart(4, "0")}]`;
  return text.replace(/[\\\-'"`~^]|\P{ASCII}/gu, (glyph) => glyphs[glyph] ?? unicode(glyph)).replace(/^\./gm, "\\&.");
}

function entry(term: string, text: string): string[] {
  return [".TP", `\\fB${roff(term)}\\fR`, roff(text)];
}

function flagEntries(flags: Flags): string[] {
  return Object.entries(flags).flatMap(([key, flag]) => {
    const notes = [
      flag.required && "required",
      flag.repeatable && "repeatable",
      flag.fallback && `default: ${flag.fallback}`,
      flag.fromEnv && variableName(key),
    ].filter(Boolean);
    const term = [flagName(key), flag.placeholder ?? []].flat().join(" ");
    return entry(term, notes.length > 0 ? `${flag.help} (${notes.join("; ")})` : flag.help);
  });
}

function commandEntry(loaded: LoadedCommand): string[] {
  const { summary, description, args = [], flags, examples } = loaded.command;
  const paragraphs = [`${summary[0].toUpperCase()}${summary.slice(1)}.`, ...description?.split("\n\n") ?? []];
  return [
    `.SS "${roff(synopsis(loaded))}"`,
    paragraphs.map(roff).join("\n.PP\n"),
    ...args.flatMap((argument) => entry(argument.name, argument.help)),
    ...flagEntries(flags),
    ".PP",
    ".EX",
    ...examples.map(roff),
    ".EE",
  ];
}

export function manPage(commands: LoadedCommand[], version: string, date: Date): string {
  return [
    `.TH QUORATE 1 ${date.toISOString().slice(0, 10)} "quorate ${version}"`,
    ".nh",
    ".ad l",
    ".SH NAME",
    "quorate \\- local etcd proxy and cluster tools",
    ".SH SYNOPSIS",
    "\\fBquorate\\fR \\fICOMMAND\\fR [\\fIFLAG\\fR]...",
    ".SH DESCRIPTION",
    roff(DESCRIPTION),
    ...[...Map.groupBy(commands, ({ section }) => section.title)].flatMap(([title, members]) => [
      `.SH "COMMANDS: ${roff(title.toUpperCase())}"`,
      ...members.flatMap(commandEntry),
    ]),
    '.SH "REACHING THE CLUSTER"',
    ...flagEntries(accessFlags),
    '.SH "GENERAL FLAGS"',
    ...flagEntries(generalFlags),
    '.SH "EXIT STATUS"',
    ...entry("0", "done, or already so"),
    ...Object.entries(EXIT_CODES).flatMap(([kind, code]) =>
      entry(`${code}`, MEANINGS[kind as ErrorKind].replaceAll("`", ""))
    ),
    ".SH FILES",
    ...entry("/etc/default/quorate", "settings for quorate.service"),
    ...entry("/var/lib/quorate", "the service's last known members"),
    '.SH "SEE ALSO"',
    "\\fBetcdctl\\fR(1), and the manual in share/doc/quorate",
    "",
  ].join("\n");
}
