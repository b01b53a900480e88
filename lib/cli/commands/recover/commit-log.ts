import { plural } from "../../../core/text.ts";
import { commitStoppedLog } from "../../../maintenance/recovery/stopped-members.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { required, text, toggle } from "../../flags.ts";

export default defineCommand({
  summary: "before --force-new-cluster: make etcd keep every write in a stopped member's log",
  description: 'It is one of the steps that "recover plan" prints. Copy the folder first, since this member must ' +
    "never meet the old ones again.",
  flags: {
    dataDir: required(text("DIR", "the member's data folder, or its --wal-dir")),
    dryRun: toggle("say what would be done"),
  },
  examples: ["quorate recover commit-log --data-dir /var/lib/etcd"],
  timeoutMs: TIMEOUTS.none,
  async run({ out }, { flags: { dataDir, dryRun } }) {
    const log = await commitStoppedLog(dataDir, dryRun);
    const entries = plural(log.entries, "entry", "entries");
    out.result(
      { ...log, changed: log.entries > 0, dryRun },
      log.entries === 0
        ? `all of the log of member ${log.memberId} is committed already`
        : `${dryRun ? "would mark" : "marked"} ${entries} of member ${log.memberId} as committed, up to ${log.index}`,
    );
  },
});
