// The releases, built from this repository's own history.
import { join } from "node:path";
import { outputOf, repositoryRoot, stored } from "./store.ts";

/** Oldest first. The second brought managed nodes and the journal. */
export const RELEASES = ["3c42518", "ce19b47"];

/** Its `commands.md` lies beside it. Gives nothing in a clone that lacks the commit, such as a shallow one. */
export async function releasedBinary(commit: string): Promise<string | undefined> {
  const git = (...args: string[]): Promise<string> => outputOf("git", args, repositoryRoot);
  if (!await git("cat-file", "-t", commit).catch(() => undefined)) return undefined;
  const folder = await stored(`released-${commit}`, async (folder) => {
    const [source, archive] = [join(folder, "source"), join(folder, "source.tar")];
    await Deno.mkdir(source, { recursive: true });
    await git("archive", "--output", archive, commit);
    await outputOf("tar", ["-xf", archive], source);
    await outputOf(Deno.execPath(), ["run", "-A", "scripts/build.ts", "--offline"], source);
    await Deno.rename(join(source, "dist/quorate"), join(folder, "quorate"));
    await Deno.rename(join(source, "docs/commands.md"), join(folder, "commands.md"));
    for (const path of [source, archive]) await Deno.remove(path, { recursive: true });
  });
  return join(folder, "quorate");
}
