// The files that both kinds of package install.
import { readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { gzipSync } from "node:zlib";
import manifest from "../../deno.json" with { type: "json" };
import { loadCommands } from "../../lib/cli/catalog.ts";
import { outputOf, repositoryRoot } from "../tools/store.ts";
import { manPage } from "./man-page.ts";
import { thirdPartyNotices } from "./notices.ts";

/** Contents by path. */
export type Tree = Record<string, string | Uint8Array>;

export function packagedFile(name: string): string {
  return Deno.readTextFileSync(new URL(`files/${name}`, import.meta.url));
}

/** What is the same for every architecture, by its path below the prefix. */
export async function commonFiles(bundlePath: string, date: Date): Promise<Tree> {
  const completions = (shell: string): Promise<string> =>
    outputOf(Deno.execPath(), ["run", "-A", "--no-config", bundlePath, "completions", shell]);
  const documents = [
    ...readdirSync(repositoryRoot).filter((name) => name === "README.md"),
    ...(readdirSync(join(repositoryRoot, "docs"), { recursive: true }) as string[]).filter((name) =>
      /\.\w+$/.test(name)
    ).sort().map((name) => `docs/${name}`),
  ];
  return {
    "lib/sysusers.d/quorate.conf": packagedFile("quorate.sysusers"),
    "share/bash-completion/completions/quorate": await completions("bash"),
    "share/zsh/site-functions/_quorate": await completions("zsh"),
    "share/fish/vendor_completions.d/quorate.fish": await completions("fish"),
    "share/doc/quorate/THIRD-PARTY-NOTICES": thirdPartyNotices(bundlePath),
    "share/man/man1/quorate.1.gz": gzipSync(manPage(await loadCommands(), manifest.version, date), { level: 9 }),
    ...Object.fromEntries(
      documents.map((path) => [`share/doc/quorate/${path}`, Deno.readFileSync(join(repositoryRoot, path))]),
    ),
  };
}

/** Modes come from here and never from the builder's umask. Whatever is in a `bin` folder or a script is executable. */
export async function writeTree(folder: string, tree: Tree): Promise<void> {
  for (const [name, content] of Object.entries(tree)) {
    const path = join(folder, name);
    await Deno.mkdir(dirname(path), { recursive: true });
    await Deno.writeFile(path, typeof content === "string" ? new TextEncoder().encode(content) : content);
    const executable = /(^|\/)bin\//.test(name) || (typeof content === "string" && content.startsWith("#!"));
    await Deno.chmod(path, executable ? 0o755 : 0o644);
    for (let above = dirname(path); above.startsWith(folder); above = dirname(above)) await Deno.chmod(above, 0o755);
  }
}
