import { plural } from "../../../core/text.ts";
import { commitStoppedLog } from "../../../workflows/stopped-members.ts";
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
  async run({ out, log }, { flags: { dataDir, dryRun } }) {
    const result = await commitStoppedLog(dataDir, dryRun);
    const { memberId, entries, leftOut } = result;
    const counted = (count: number): string => plural(count, "entry", "entries");
    if (leftOut > 0) log.warn(`a removal of this member was under way, so etcd will drop its last ${counted(leftOut)}`);
    if (entries > 0 && !dryRun) {
      log.warn("start it only with --force-new-cluster; it must not meet the old members again");
    }
    out.result(
      { ...result, changed: entries > 0, dryRun },
      entries > 0
        ? `${dryRun ? "would mark" : "marked"} ${counted(entries)} of member ${memberId} as committed`
        : "there is nothing to mark",
    );
  },
});
