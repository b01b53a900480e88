import type { ClusterView } from "../../../cluster/view.ts";
import { spareVoters } from "../../../core/quorum.ts";
import { plural, printable } from "../../../core/text.ts";
import type { Health } from "../../../inspect/health.ts";
import type { Output } from "../../output.ts";

/** The state as the first word, then what is wrong, a line each. */
export function verdictLines(
  { state, canLose, problems }: Health,
  view: ClusterView,
  out: Pick<Output, "paint">,
): string[] {
  const word = out.paint(state === "healthy" ? "green" : state === "degraded" ? "yellow" : "red", state);
  const voters = view.members.filter((member) => !member.learner);
  const total = plural(voters.length, view.kine ? "endpoint" : "voter");
  const up = `${voters.filter((member) => member.up).length} of ${total} up`;
  const subject = view.kine ? "kine" : `cluster ${view.clusterId}`;
  const unseen = !view.kine && spareVoters(view.members) < 0;
  const margin = unseen ? ", yet has quorum: others run, out of this node's reach" : `, and can lose ${canLose}`;
  const outlook = view.quorum ? margin : view.kine ? "" : '; see "quorate recover plan"';
  if (view.clusterId === undefined) return [`${word}: ${printable(problems.join("; "))}`];
  return [`${word}: ${subject} has ${up}${outlook}`, ...problems.map((problem) => `  ${printable(problem)}`)];
}
