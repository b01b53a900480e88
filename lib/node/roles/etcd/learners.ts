// Removes the learners that rules/learners.ts gives up on.
import type { Cluster } from "../../../cluster/cluster.ts";
import type { ListedView } from "../../../cluster/view.ts";
import { hostIn } from "../../../core/endpoint.ts";
import { memberLabel } from "../../../core/member.ts";
import { formatDuration } from "../../../core/units.ts";
import { removeMember } from "../../../members/remove.ts";
import type { LocalNode } from "../../local/local-node.ts";
import { isStillJoining, silentLearners } from "../../rules/learners.ts";
import { nodeOperation } from "../session.ts";
import { greetNode } from "../../peers/supervisor.ts";

export class LearnerSweep {
  #silentSince = new Map<string, number>();

  constructor(readonly node: LocalNode, readonly cluster: Cluster) {}

  async run(view: ListedView, leads: boolean, signal: AbortSignal): Promise<void> {
    const { node } = this;
    const afterMs = node.settings.clearLearnersAfterMs;
    const now = performance.now();
    const { since, overdue: learner } = silentLearners(
      { members: view.members, leads, afterMs, nowMs: now },
      this.#silentSince,
    );
    this.#silentSince = since;
    if (!learner) return;
    const hello = await greetNode(node, hostIn(learner.peerUrls[0]) ?? "", signal).catch(() => undefined);
    if (isStillJoining(hello?.state)) return void since.set(learner.id, now);
    const silence = `which has been silent for ${formatDuration(afterMs)}`;
    await node.writer.noteRepair("learner", `clearing the learner ${memberLabel(learner)}, ${silence}`);
    const operation = await nodeOperation(node, this.cluster, undefined, signal);
    const check = ({ members }: ListedView): void => {
      if (members.some(({ id, learner: still }) => id === learner.id && !still)) {
        throw new Error("it has become a voter");
      }
    };
    await removeMember(operation, learner, {
      command: "node",
      live: false,
      liveRemedy: "it is back",
      force: false,
      check,
    });
  }
}
