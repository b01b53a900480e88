import { needsWriting, restoreBootstrap } from "../../../k3s/bootstrap.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { toggle } from "../../flags.ts";
import { bootstrapJob, serverDirFlag } from "./shared.ts";

export default defineCommand({
  summary: "write the stored CAs and keys into a server folder",
  flags: {
    dir: serverDirFlag,
    force: toggle("replace local files that are newer than the stored ones; their content is lost"),
    dryRun: toggle("say which files would be written"),
  },
  examples: ["quorate bootstrap restore --dir /var/lib/rancher/k3s/server --token-file /root/k3s-token"],
  timeoutMs: TIMEOUTS.change,
  async run(context, { flags }) {
    const result = await restoreBootstrap(await bootstrapJob(context, flags.dir), flags);
    const lines = result.files.filter(needsWriting).map(({ path }) =>
      `${flags.dryRun ? "would write" : "wrote"} ${path}`
    );
    context.out.result(result, result.changed ? lines : `every file of ${result.key} is already in place`);
  },
});
