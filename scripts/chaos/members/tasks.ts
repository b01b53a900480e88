// What the operator does while the faults go on.
import { sleepUnlessAborted } from "../../../lib/sys/time.ts";
import type { Member } from "../../../tests/rig/member.ts";
import { REMOVAL_BOUND_MS } from "../check/routing.ts";
import { underFault } from "./faults.ts";
import { Operator } from "./operator.ts";
import type { Step, Task } from "../schedule.ts";
import type { Stage } from "./stage.ts";

export const VOTERS = 5;
const DEFRAG_ALL_TIMEOUT_MS = 45_000;
const SQUEEZE_TIMEOUT_MS = 5000;

export function performTask(stage: Stage, task: Task, step: Step): Promise<void> {
  const operator = new Operator(stage);
  const hold = (ms: number): Promise<unknown> => sleepUnlessAborted(ms, stage.ending);
  const squeeze = (target: Member, tempt: () => Promise<unknown>): Promise<unknown> =>
    stage.squeeze(target, (victim, during) => underFault(stage, "freeze", victim, during), tempt);
  const grow = async (size: number): Promise<void> => {
    while (stage.monitor.voters.length < size && !stage.ending.aborted) await operator.join(step.holdMs);
  };
  const tasks: Record<Task, (member: Member) => Promise<unknown>> = {
    async "shrink-and-grow"(member) {
      await operator.remove(member);
      await grow(VOTERS);
    },
    async "grow-and-shrink"(member) {
      await grow(VOTERS + 1);
      if (!stage.ending.aborted) await operator.remove(member);
    },
    // Cut off, it never hears of its removal, and goes on accepting clients.
    async "remove-isolated"(member) {
      await underFault(stage, "isolate", member, async () => {
        await operator.remove(member);
        await Promise.all([hold(2 * REMOVAL_BOUND_MS), grow(VOTERS)]);
      });
    },
    "replace": (member) => underFault(stage, "kill", member, () => operator.join(step.holdMs, member)),
    async "maintenance"(member) {
      if (await operator.beginMaintenance(member) && stage.freeVoters().includes(member)) {
        await underFault(stage, "stop", member, () => hold(step.holdMs));
      }
      await operator.endMaintenance(member);
    },
    "defrag": (member) => operator.defragment([member]),
    "defrag-all": () => operator.defragment([], DEFRAG_ALL_TIMEOUT_MS),
    async "squeeze-maintenance"(member) {
      await squeeze(member, () => operator.beginMaintenance(member, SQUEEZE_TIMEOUT_MS));
      await operator.endMaintenance(member);
    },
    async "squeeze-remove"(member) {
      // It succeeds when another fault ends in time, and the cluster must not dwindle.
      if (stage.monitor.voters.length < VOTERS) return;
      await squeeze(member, () => operator.tryToRemove(member, SQUEEZE_TIMEOUT_MS));
    },
    "squeeze-defrag": (member) => squeeze(member, () => operator.defragment([member], SQUEEZE_TIMEOUT_MS)),
  };
  return stage.withVoter(step, async (member) => {
    stage.subjects.add(member);
    await tasks[task](member).finally(() => stage.subjects.delete(member));
  }, stage.subjects);
}
