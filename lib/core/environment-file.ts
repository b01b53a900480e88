// Reads a file as systemd reads an EnvironmentFile, except that a shell's `export` is let through.
const QUOTED = String.raw`[ \t]*(?:'([^']*)'?|"((?:[^"\\]|\\[^])*)"?)`;
const ASSIGNMENT = String.raw`^[ \t]*(?:export[ \t]+)?(?<name>[A-Za-z_]\w*)[ \t]*=` +
  String.raw`(?<quoted>(?:${QUOTED})*)[ \t]*(?<bare>(?:[^\\\n]|\\[^])*)`;

/** A `#` starts a comment only at the start of a line, and a quote opens only at the start of a value. */
export function parseEnvironmentFile(text: string): Record<string, string> {
  const unescaped = (_: string, character: string = ""): string => character === "\n" ? "" : character;
  return Object.fromEntries([...text.matchAll(new RegExp(ASSIGNMENT, "gm"))].map(({ groups }) => {
    const { name, quoted, bare } = groups!;
    const start = quoted.replace(
      new RegExp(QUOTED, "g"),
      (_: string, single: string | undefined, double: string) => single ?? double.replace(/\\(["\\`$\n])/g, unescaped),
    );
    return [name, start + bare.replace(/\\([^])|[ \t]+$/g, (all: string, next?: string) => unescaped(all, next))];
  }));
}
