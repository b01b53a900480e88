import { plural } from "../../../core/text.ts";
import { checkBootstrap } from "../../../k3s/bootstrap.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { bootstrapJob, serverDirFlag } from "./shared.ts";

export default defineCommand({
  summary: "compare a server folder with the stored CAs and keys",
  description: "Files that differ are named, with exit 5. Another token is exit 7, and no stored data is exit 6.",
  flags: { dir: serverDirFlag },
  examples: ["quorate bootstrap check --dir /var/lib/rancher/k3s/server"],
  timeoutMs: TIMEOUTS.look,
  async run(context, { flags: { dir } }) {
    const result = await checkBootstrap(await bootstrapJob(context, dir));
    context.out.result(result, `no difference from ${result.key} in ${plural(result.files.length, "file")}`);
  },
});
