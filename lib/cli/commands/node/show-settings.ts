import { printable } from "../../../core/text.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { formatSettings, settingsDocument } from "./settings-file.ts";
import { existingStore } from "./shared.ts";

export default defineCommand({
  summary: 'print this node\'s saved settings, as the file that "node up --config" takes',
  description: "It holds no secret. A setting that is left out has its default.",
  flags: {},
  examples: ["quorate node settings > node.yaml"],
  timeoutMs: TIMEOUTS.look,
  async run(context) {
    const store = await existingStore(context);
    const { flags } = await store.readState();
    const lines = await formatSettings(flags, store.path);
    context.out.result({ settings: settingsDocument(flags, store.path) }, lines.map(printable));
  },
});
