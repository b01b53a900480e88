// The README and the pages under docs/, taken apart.
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { repositoryRoot } from "../../scripts/tools/store.ts";

export interface ShellBlock {
  page: string;
  script: string;
  /** The arguments of each call of quorate, with the shell's variables unexpanded. */
  calls: string[][];
  /** Its first call of quorate, or else its first line. */
  title: string;
}

export const FENCED = /^( *)```(\w*)\n([^]*?)^\1```$/gm;

/** The text of each page, by its path in the repository. */
export function manualPages(): Map<string, string> {
  const docs = (readdirSync(join(repositoryRoot, "docs"), { recursive: true }) as string[]).filter((name) =>
    name.endsWith(".md")
  ).sort();
  const paths = ["README.md", ...docs.map((name) => `docs/${name}`)];
  return new Map(paths.map((path) => [path, Deno.readTextFileSync(join(repositoryRoot, path))]));
}

function callsIn(script: string): string[][] {
  const code = script.replaceAll("\\\n", " ").replace(/(^|\s)#.*/g, "");
  const call =
    /(?:^|[(;|&!]|\b(?:if|then|else|do|while|until|exec|sudo) )\s*quorate((?: +(?:"[^"]*"|'[^']*'|[^\s"'|&;<>)])+)+)/gm;
  return [...code.matchAll(call)].map(([, rest]) =>
    rest.match(/(?:"[^"]*"|'[^']*'|\S)+/g)!.map((word) => word.replace(/["']/g, ""))
  );
}

export function shellBlocks(page: string, text: string): ShellBlock[] {
  return [...text.matchAll(FENCED)].filter((match) => /^(sh|bash|shell)$/.test(match[2])).map(([, indent, , body]) => {
    const script = body.replace(new RegExp(`^${indent}`, "gm"), "");
    const calls = callsIn(script);
    return { page, script, calls, title: calls.length ? `quorate ${calls[0].join(" ")}` : script.split("\n")[0] };
  });
}

/** The generated command reference has its own test. */
export const manualBlocks: ShellBlock[] = [...manualPages()].filter(([page]) => page !== "docs/commands.md")
  .flatMap(([page, text]) => shellBlocks(page, text));

/** A key is a page's name, and how the block's first call of quorate begins, or its first line if it has none. */
export function blocksFor(key: string): ShellBlock[] {
  return manualBlocks.filter(({ page, title }) =>
    `${page.replace(/^docs\/(guides\/)?|\.md$/g, "")}: ${title}`.startsWith(key)
  );
}

/** The blocks that need systemd, and so are run by node-guides.test.ts. */
export const ON_SERVERS = {
  readme: "README: quorate token new",
  token: "make-a-cluster: quorate token new",
  up: "make-a-cluster: quorate node up --peers 10.0.0.1,10.0.0.2,10.0.0.3 ",
  health: "make-a-cluster: quorate health",
  issue: "make-a-cluster: quorate cert issue",
  setting: "make-a-cluster: quorate node up --etcd-arg",
  grow: "make-a-cluster: quorate node up --peers 10.0.0.1,10.0.0.2,10.0.0.3,",
  leave: "make-a-cluster: quorate node leave",
  proxy: "make-a-cluster: quorate node up --role proxy",
  check: "upgrade-etcd: quorate doctor",
  upgrade: "upgrade-etcd: quorate node restart --etcd",
  list: "change-ca: quorate cert list",
  rotate: "change-ca: quorate cert rotate-ca",
  ownCa: "change-ca: quorate cert rotate-ca --signing-cert",
  tenants: "share-a-cluster: quorate client add",
  enforce: "share-a-cluster: quorate client enforce",
  clients: "share-a-cluster: quorate client list",
  cutOff: "share-a-cluster: quorate client remove",
  newToken: "reference/secrets: quorate token rotate",
  reissue: "change-ca: quorate cert issue",
  move: "change-address: quorate node up",
  reset: "reset-nodes: quorate node reset --lost cp2",
  refill: "reset-nodes: quorate node up --peers",
  rejoin: "reset-nodes: quorate node up --rejoin",
  rebuild: "reset-nodes: quorate node reset --lost cp1",
};
