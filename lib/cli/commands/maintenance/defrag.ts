import { QuorateError } from "../../../core/errors.ts";
import { memberLabel, requireMember } from "../../../core/member.ts";
import { formatSize } from "../../../core/units.ts";
import { parsePercent } from "../../../maintenance/defrag-plan.ts";
import { defragMembers, type DefragOutcome } from "../../../maintenance/defrag.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { allowFailingClientsFlag, parsed, size, toggle } from "../../flags.ts";
import { chooseMember, memberArgument, selfFlag } from "../../member-argument.ts";
import { sizeCell } from "../../output.ts";

export default defineCommand({
  summary: "defragment the members, one at a time",
  description: "Each member is drained, defragmented and readmitted. The leader goes last, and hands over first. " +
    "Runs on several nodes at once take turns; with --if-wasted they do each member only once.",
  args: [{ ...memberArgument, help: "the members to take (default: every voter)", variadic: true }],
  flags: {
    self: selfFlag,
    ifWasted: parsed("PERCENT", "only members whose database is at least this much free space", parsePercent),
    minWasted: size("only members with at least this much free space in their database"),
    allowFailingClients: allowFailingClientsFlag,
    force: toggle("go on although other members are down, so that the cluster serves nobody meanwhile"),
    dryRun: toggle("say what would be defragmented, and change nothing"),
  },
  examples: ["quorate defrag", "quorate defrag --if-wasted 30 --min-wasted 100MB"],
  timeoutMs: TIMEOUTS.none,
  async run(context, { args, flags: { self, ifWasted = 0, minWasted = 0, allowFailingClients, force, dryRun } }) {
    const { log, out } = context;
    const own = self ? chooseMember(args[0], self) : undefined;
    const operation = await context.startOperation("defragmentation", dryRun);
    const { view, access } = operation.cluster;
    const named = own ? [await own.require(view.members, access)] : args.map((arg) => requireMember(view.members, arg));
    const learner = named.find((member) => member.learner);
    if (learner) {
      throw new QuorateError("refused", `etcd cannot defragment ${memberLabel(learner)}, which is a learner`);
    }

    const members = await defragMembers(operation, named.length > 0 ? named : view.members.filter((m) => !m.learner), {
      thresholds: { percent: ifWasted, bytes: minWasted },
      allowFailingClients,
      force,
      patienceMs: context.deadline.chosen ? 0 : TIMEOUTS.change,
    });
    if (view.alarms.some(({ type }) => type === "NOSPACE")) {
      log.warn('the NOSPACE alarm stays until it is disarmed; run "quorate recover nospace"');
    }
    const changed = members.some(({ result }) => result === "defragmented");
    const gains = members.map(({ sizeBefore = 0, sizeAfter = 0 }) => Math.max(0, sizeBefore - sizeAfter));
    const freed = gains.reduce((sum, gain) => sum + gain, 0);
    out.result({ clusterId: view.clusterId, members, freed, changed, dryRun }, [
      ...context.out.table(["ID", "NAME", "BEFORE", "AFTER", "RESULT"], members.map((member) => row(member, dryRun))),
      `${dryRun ? "would free about" : "freed"} ${formatSize(freed)}`,
    ]);
    if (members.some(({ result }) => result === "skipped")) return "degraded";
  },
});

function row({ id, name, result, sizeBefore, sizeAfter, problem }: DefragOutcome, dryRun: boolean): string[] {
  const sizes = [sizeBefore, sizeAfter].map(sizeCell);
  const words = {
    "defragmented": dryRun ? "would be defragmented" : result,
    "not-needed": "not needed",
    "skipped": `skipped: ${problem}`,
  };
  return [id, name || "-", ...sizes, words[result]];
}
