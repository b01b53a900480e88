import { plural } from "../../../core/text.ts";
import { saveBootstrap } from "../../../k3s/bootstrap.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { toggle } from "../../flags.ts";
import { bootstrapJob, serverDirFlag } from "./shared.ts";

export default defineCommand({
  summary: "store the CAs and keys in etcd, encrypted with the token",
  description: "It writes only while nothing is under /bootstrap. Stored data that differs is exit 5, and stays.",
  flags: { dir: serverDirFlag, dryRun: toggle("say what would be stored") },
  examples: ["quorate bootstrap save --dir /var/lib/rancher/k3s/server"],
  timeoutMs: TIMEOUTS.change,
  async run(context, { flags: { dir, dryRun } }) {
    const result = await saveBootstrap(await bootstrapJob(context, dir), dryRun);
    const verb = !result.changed ? "already saved" : dryRun ? "would save" : "saved";
    context.out.result(result, `${verb} ${plural(result.files.length, "file")} as ${result.key}`);
  },
});
