// Which member `node leave` removes, and when it refuses.
import { QuorateError } from "../../core/errors.ts";
import { type Member, memberLabel } from "../../core/member.ts";
import { voterCount } from "../../core/quorum.ts";
import { hasEverJoined, type SavedState } from "./state.ts";

export interface LeaveFacts {
  state: SavedState;
  name?: string;
  clusterId?: string;
  /** Whose the data is, if there is any. */
  data?: { clusterId: string; memberId: string };
  /** The last list that the node saw. */
  remembered: Member[];
}

/** With its data gone, it is the one that had its name. */
export function ownMemberId({ state, name, clusterId, data, remembered }: LeaveFacts): string | undefined {
  if (data) return data.clusterId === clusterId ? data.memberId : undefined;
  return hasEverJoined(state) ? remembered.find((member) => member.name === name)?.id : undefined;
}

export function refuseLastVoter(member: Member, members: Member[]): void {
  if (member.learner || voterCount(members) > 1) return;
  throw new QuorateError("refused", `${memberLabel(member)} is the last voter, so the cluster would end with it`);
}

/** A learner that stays in the list costs no quorum. */
export function mayLeaveListed({ phase }: SavedState, force: boolean): boolean {
  return force || phase.name === "joining";
}
