// @plan etcd=3.7 seconds=7 cores=0.45
import assert from "node:assert/strict";
import { tool } from "../../../scripts/tools/tool.ts";
import { mustRun, shellQuote } from "../../rig/process.ts";
import { quorate } from "../../rig/quorate.ts";
import { type TempFolder, tempFolder } from "../../rig/temp.ts";

// What is typed before Tab, and the last word afterwards.
const CASES = [
  ["hea", "health"],
  ["member li", "list"],
  ["--timeout 5s --endpoints=10.0.0.1:2379 member li", "list"],
  ["--user member hea", "health"],
  ["health --key-p", "--key-prefix"],
  ["member list --key-p", "--key-p"],
  ["member list --log-f", "--log-format"],
  ["wait --for q", "quorum"],
  ["wait --for=q", "--for=quorum"],
  ["doctor --skip rest", "restore-tool"],
  ["status --preset kub", "kubeadm"],
  ["status --cacert only-f", "only-file.pem"],
  ["status --user only-f", "only-f"],
  ["status only-f", "only-f"],
  ["completions z", "zsh"],
];

// Types each line of a file into an interactive shell on a terminal, presses Tab and Enter, and waits for the result.
const TYPIST = `
zmodload zsh/zpty
zpty shell "$1"
zpty -w shell "$2; echo RE''ADY"
zpty -r shell output '*READY*'
for line in "\${(@f)$(<typed)}"; do
  zpty -w shell "quorate $line"$'\\t'
  zpty -r shell output '*RAN*'
done
zpty -d shell
`;

async function lastWordsAfterTab(folder: TempFolder, shell: string, setup: string): Promise<string[]> {
  folder.write("typed", CASES.map(([typed]) => typed).join("\n"));
  folder.write("words", "");
  folder.write("setup", `${setup}\nquorate() { echo "\${@: -1}" >> words; echo RAN; }\n`);
  const env = { HOME: folder.path, TERM: "vt100" };
  await mustRun(await tool("zsh"), ["-c", TYPIST, "typist", shell, "source ./setup"], { cwd: folder.path, env });
  return Deno.readTextFileSync(folder.file("words")).trimEnd().split("\n");
}

Deno.test("completions work in real shells", async (t) => {
  using folder = tempFolder();
  folder.write("only-file.pem", "");
  const expected = CASES.map(([, word]) => word);
  for (const [shell, name] of [["bash", "bash"], ["zsh", "functions/_quorate"], ["fish", "fish"]]) {
    const result = await quorate(["completions", shell]);
    assert.equal(result.code, 0, result.stderr);
    folder.write(name, result.stdout);
  }
  const zsh = `${shellQuote(await tool("zsh"))} -d -i`;
  folder.write(".zshrc", "");
  const compinit = "autoload -Uz compinit; compinit -u -D";

  await t.step("bash, even under set -u", async () => {
    assert.deepEqual(await lastWordsAfterTab(folder, "bash --norc -i", "set -u; source ./bash"), expected);
  });

  await t.step("zsh, from fpath", async () => {
    assert.deepEqual(await lastWordsAfterTab(folder, zsh, `fpath=($PWD/functions $fpath); ${compinit}`), expected);
  });

  await t.step("zsh, sourced", async () => {
    assert.deepEqual(await lastWordsAfterTab(folder, zsh, `${compinit}; source functions/_quorate`), expected);
  });

  await t.step("fish", async () => {
    const script = "function quorate; end; source ./fish; for line in $argv; complete -C $line; echo END; end";
    const lines = CASES.map(([typed]) => `quorate ${typed}`);
    const options = { cwd: folder.path, env: { HOME: folder.path } };
    const { stdout, stderr } = await mustRun(await tool("fish"), ["--no-config", "-c", script, ...lines], options);
    assert.equal(stderr, "");
    const offers = stdout.split("END\n");
    // fish lists loose matches too, but Tab takes those that start with the word.
    const words = CASES.map(([typed], index) => {
      const word = typed.split(" ").at(-1)!;
      return offers[index].split("\n").map((line) => line.split("\t")[0]).filter((o) => o.startsWith(word)).join() ||
        word;
    });
    assert.deepEqual(words, expected);
  });

  await t.step("another shell is a usage error", async () => {
    const result = await quorate(["completions", "csh"]);
    assert.deepEqual([result.code, result.stdout], [2, ""]);
    assert.match(result.stderr, /bash, zsh, fish/);
  });
});
