// What the first release promised. `deno run -A tests/released/release.ts` writes release.json from that commit's build.
import { dirname, join } from "node:path";
import { releasedBinary, RELEASES } from "../../scripts/tools/released.ts";
import { takeTour, type Tour } from "./tour.ts";

export interface Release extends Tour {
  /** By command, with "" for those of every command. Each is `--flag VALUE VARIABLE default`, with - for none. */
  flags: Record<string, string[]>;
}

export const RECORDED = new URL("release.json", import.meta.url);

export async function describeRelease(binary: string): Promise<Release> {
  const reference = Deno.readTextFileSync(join(dirname(binary), "commands.md"));
  const flags = reference.split(/^### /m).map((section, index) => [
    index === 0 ? "" : section.split("\n")[0],
    [...section.matchAll(/^\| `(--[\w-]+) ?([^`]*)`(.*)/gm)].map(([, flag, value, rest]) =>
      [flag, value.replaceAll("\\", ""), /^ *\| `(QUORATE_\w+)`/.exec(rest)?.[1], /; default: `(.*?)`/.exec(rest)?.[1]]
        .map((part) => part || "-").join(" ")
    ),
  ]);
  return { flags: Object.fromEntries(flags), ...await takeTour(binary) };
}

if (import.meta.main) {
  Deno.writeTextFileSync(
    RECORDED,
    `${JSON.stringify(await describeRelease((await releasedBinary(RELEASES[0]))!), null, 2)}\n`,
  );
}
