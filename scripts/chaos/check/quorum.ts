// No command may stop or remove a voter that quorum needed.
//
// When a command checked is not known, only that it did so while it ran. So it is blamed when there was no instant in
// that span, and no member list that could have been in force, with which the step was safe. The count shares no code
// with the product's.
import { type History, type Reduction, seconds, type Sighting, type Span, type Turn } from "../history.ts";
import { overlaps } from "./fair-time.ts";

export function checkQuorum(history: History): string[] {
  const lists = possibleLists(history.sightings);
  // A member that has been promised to maintenance may stop at any moment.
  const outages = [...history.faults.filter(({ effect }) => effect === "down"), ...history.promises];
  const wasSafe = (step: Reduction, list: Sighting): boolean => {
    // There it can never be done without a pause, so the command warns and goes ahead.
    if (step.kind === "defragment" && !step.unattended && list.voters.length <= 2) return true;
    const span = { start: Math.max(step.start, list.start), end: Math.min(step.end, list.end) };
    const others = list.voters.filter((id) => id !== step.memberId);
    const seats = step.kind === "remove" ? others.length : list.voters.length;
    // Things only get better when an outage ends.
    const instants = [span.start, ...outages.map(({ end }) => end).filter((at) => at >= span.start && at <= span.end)];
    return instants.some((at) => {
      const up = others.filter((id) =>
        !outages.some(({ target, start, end }) => target === id && start < at && at < end)
      );
      return up.length > seats / 2;
    });
  };
  return history.reductions.flatMap((step) => {
    const candidates = lists.filter((list) => overlaps(list, step) && list.voters.includes(step.memberId));
    if (candidates.length === 0 || candidates.some((list) => wasSafe(step, list))) return [];
    const down = new Set(outages.filter((outage) => overlaps(outage, step)).map(({ target }) => target));
    return [
      `"${step.command}", from ${seconds(step.start)} to ${seconds(step.end)}, went on to ${step.kind} ` +
      `${step.memberId}, one of ${candidates[0].voters.length} voters, with ${[...down].join(", ")} down`,
    ];
  });
}

/** Two that begin together would each have been safe a moment before, so `checkQuorum` cannot see them. */
export function overlappingTurns(turns: Turn[]): string[] {
  return turns.flatMap(({ what, memberId, start }) =>
    turns.filter((other) => other.memberId !== memberId && other.start <= start && start < other.end)
      .map((other) =>
        `the ${what} of ${memberId} began at ${seconds(start)}, in the ${other.what} of ${other.memberId}`
      )
  );
}

/** A list may have been in force from the sighting before it to the one after it. */
function possibleLists(sightings: Sighting[]): Sighting[] {
  return sightings.map((sighting, index) => {
    const span: Span = { start: sightings[index - 1]?.start ?? -Infinity, end: sightings[index + 1]?.end ?? Infinity };
    return { ...sighting, ...span };
  });
}
