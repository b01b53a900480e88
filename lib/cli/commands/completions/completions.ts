import { loadCommands } from "../../catalog.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { bashScript } from "./bash.ts";
import { fishScript } from "./fish.ts";
import { describeCompletions } from "./pages.ts";
import { zshScript } from "./zsh.ts";

const SCRIPTS = { bash: bashScript, zsh: zshScript, fish: fishScript };

export default defineCommand({
  summary: "print the script that completes commands and flags in a shell",
  description: "The script never runs quorate or contacts etcd, so write it again after an upgrade.",
  args: [{ name: "SHELL", help: "the shell", choices: Object.keys(SCRIPTS) }],
  flags: {},
  examples: [
    "quorate completions bash > /etc/bash_completion.d/quorate",
    "quorate completions zsh > /usr/local/share/zsh/site-functions/_quorate",
    "quorate completions fish > ~/.config/fish/completions/quorate.fish",
  ],
  timeoutMs: TIMEOUTS.none,
  async run(context, { args: [shell] }) {
    const script = SCRIPTS[shell as keyof typeof SCRIPTS](describeCompletions(await loadCommands()));
    context.out.result({ shell, script }, script);
  },
});
