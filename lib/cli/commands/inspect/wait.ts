import { isKind } from "../../../core/errors.ts";
import { quote } from "../../../core/text.ts";
import { type Goal, waitFor } from "../../../inspect/wait.ts";
import { retry } from "../../../sys/retry.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { choice, text, toggle } from "../../flags.ts";
import { chooseMember } from "../../member-argument.ts";

export default defineCommand({
  summary: "wait until the cluster is healthy, has quorum, or a member is up",
  description: "It returns as soon as the condition holds. An unreachable cluster and a member that is not listed " +
    "yet are waited for; a refused certificate or password is not. At the deadline it exits 4 and names what was missing.",
  flags: {
    for: choice(["healthy", "quorum"], "what the cluster must reach (default: healthy; with a member, quorum)"),
    member: text("MEMBER", "also wait until this member is up, or as a learner follows a leader"),
    self: toggle("in place of --member: the member whose peer URL is on this node"),
  },
  examples: ["quorate wait --timeout 2m", "quorate wait --for quorum", "quorate wait --member node-2"],
  timeoutMs: TIMEOUTS.change,
  async run(context, { flags }) {
    const chosen = flags.member !== undefined || flags.self ? chooseMember(flags.member, flags.self) : undefined;
    // A managed node names no endpoint until its cluster has formed.
    const when = (error: unknown): boolean => isKind(error, "unavailable");
    const cluster = await retry(() => context.cluster(), { signal: context.signal, when, capMs: 250 });
    const goal: Goal = {
      condition: flags.for ?? (chosen ? "quorum" : "healthy"),
      member: chosen && {
        shown: chosen.reference === undefined ? "on this node" : quote(chosen.reference),
        find: (members) => chosen.find(members, cluster.access),
      },
    };
    const startedAt = performance.now();
    const view = await waitFor(cluster, goal, context.deadline, context.out);
    const waitedMs = Math.round(performance.now() - startedAt);
    const memberId = (await goal.member?.find(view.members))?.id;
    context.out.result({ clusterId: view.clusterId, for: goal.condition, memberId, waitedMs }, []);
  },
});
