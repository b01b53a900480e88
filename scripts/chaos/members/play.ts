// A run on members that the harness starts, and that quorate's commands add, remove and maintain.
import { disturbMember, disturbProxy, requireRunning, revive } from "./faults.ts";
import { Operator } from "./operator.ts";
import { requireNoReservation } from "../commands.ts";
import type { Play } from "../scene.ts";
import { isOneOf, MEMBER_FAULTS, PROXY_FAULTS, type Task } from "../schedule.ts";
import { type StageOptions, startStage } from "./stage.ts";
import { performTask, VOTERS } from "./tasks.ts";

const PROXIES = 3;

export async function playMembers(options: Pick<StageOptions, "tls" | "planted">): Promise<Play> {
  const stage = await startStage({ members: VOTERS, proxies: PROXIES, ...options });
  return {
    scene: stage,
    perform(step): Promise<void> {
      const { action } = step;
      if (isOneOf(MEMBER_FAULTS, action)) return disturbMember(stage, action, step);
      if (isOneOf(PROXY_FAULTS, action)) return disturbProxy(stage, action, step);
      return performTask(stage, action as Task, step);
    },
    async recover(): Promise<void> {
      for (const member of stage.monitor.voters) await revive(stage, member);
      stage.proxies.forEach(requireRunning);
      await requireNoReservation((name, args) => new Operator(stage).run(name, args));
    },
  };
}
