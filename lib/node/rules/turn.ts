// What a node adds to the cluster's own rule for taking a member out.
import { hostIn } from "../../core/endpoint.ts";
import { QuorateError } from "../../core/errors.ts";
import { type Member, memberLabel } from "../../core/member.ts";
import { voterCount } from "../../core/quorum.ts";
import { printable } from "../../core/text.ts";
import type { Neighbour } from "./start.ts";

/** With one voter there is no way to restart without an outage, so asking for a restart accepts it. */
export function acceptsOutage(members: Member[], allowOutage: boolean): boolean {
  return allowOutage || voterCount(members) === 1;
}

/** Whether a node that is told to stop first tries for its turn. `reservedId` is the member that has the reservation. */
export function triesForTurn(members: Member[], own: Member, reservedId: string | undefined): boolean {
  return voterCount(members) > 2 && reservedId !== own.id;
}

/** Under NOSPACE. The list must be newer than the answers. A voter that is down in it is for the quorum rule to judge. */
export function requireOthersAvailable(members: (Member & { up: boolean })[], own: Member, others: Neighbour[]): void {
  const doubts = members.filter(({ id, up, learner }) => id !== own.id && up && !learner).flatMap((voter) => {
    const its = others.find(({ address }) => voter.peerUrls.some((url) => hostIn(url) === address));
    if (its?.said?.state === "serving") return [];
    const why = its?.said
      ? `its node is ${its.said.state}`
      : `its node gave no answer: ${its?.problem ?? "it is not known here yet"}`;
    return [printable(`${memberLabel(voter)} may be about to restart too (${why})`)];
  });
  if (doubts.length > 0) {
    throw new QuorateError("refused", `${doubts.join("; ")}; under NOSPACE, do one node at a time`);
  }
}
