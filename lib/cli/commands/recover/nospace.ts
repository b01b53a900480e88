import { plural } from "../../../core/text.ts";
import { recoverNospace } from "../../../maintenance/recovery/nospace.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { count, toggle, withDefault } from "../../flags.ts";
import { sizeCell } from "../../output.ts";

export default defineCommand({
  summary: "cure a NOSPACE alarm: compact, defragment, disarm, and prove a write",
  description: "It deletes no key. If live data fills the quota, it names the largest prefixes and stops.",
  flags: {
    keep: withDefault(count("keep this many revisions behind the current one"), "0"),
    force: toggle(
      "disarm with under 5% of the quota free, though the alarm may be back at once; wait for no busy member",
    ),
    dryRun: toggle("say what would be done"),
  },
  examples: ["quorate recover nospace"],
  timeoutMs: TIMEOUTS.none,
  async run(context, { flags }) {
    const { out, deadline } = context;
    const { dryRun } = flags;
    const operation = await context.startOperation("alarms", dryRun);
    const cure = await recoverNospace(operation, { ...flags, patient: deadline.chosen && !dryRun });
    const document = { clusterId: operation.cluster.id, ...cure, dryRun };
    if (cure.compactedRevision === undefined) return out.result(document, "no NOSPACE alarm is raised");
    const rows = cure.members.map((
      { name, id, sizeBefore, sizeAfter, problem },
    ) => [name, id, sizeCell(sizeBefore), sizeCell(sizeAfter), problem ?? ""]);
    const alarms = plural(cure.disarmed.length, "alarm");
    out.result(
      document,
      dryRun ? `would compact to revision ${cure.compactedRevision}, defragment, and disarm ${alarms}` : [
        ...context.out.table(["NAME", "ID", "BEFORE", "AFTER", "SKIPPED BECAUSE"], rows),
        `compacted to revision ${cure.compactedRevision} and disarmed ${alarms}; the cluster takes writes again`,
      ],
    );
  },
});
