// No client may reach a learner, a removed member or another cluster.
import { type Contact, type History, seconds } from "../history.ts";
import { fairTime } from "./fair-time.ts";

/** How long a proxy may take to learn of a removal. */
export const REMOVAL_BOUND_MS = 5000;

export function checkRouting(history: History): string[] {
  const removals = removalTimes(history);
  return [...Map.groupBy(history.contacts, ({ proxy }) => proxy)].flatMap(([proxy, contacts]) => {
    const fair = fairTime(history, proxy);
    const wrongParty = ({ clusterId, memberId, learner, start }: Contact): string | undefined => {
      if (clusterId !== undefined && clusterId !== history.clusterId) return `another cluster, ${clusterId}`;
      if (learner) return "a learner";
      const removedAt = removals.get(memberId!);
      if (removedAt === undefined || fair({ start: removedAt, end: start }) <= REMOVAL_BOUND_MS) return undefined;
      return `${memberId}, which was removed by ${seconds(removedAt)}`;
    };
    return [...Map.groupBy(contacts, wrongParty)].flatMap(([party, reached]) =>
      party ? [`${reached.length} requests through ${proxy}, from ${seconds(reached[0].start)}, reached ${party}`] : []
    );
  });
}

/** When each member was first known to be gone. */
function removalTimes({ sightings }: History): Map<string, number> {
  const lastListed = new Map<string, number>();
  for (const { voters, learners, end } of sightings) for (const id of [...voters, ...learners]) lastListed.set(id, end);
  const removals = new Map<string, number>();
  for (const [id, listedAt] of lastListed) {
    const without = sightings.find(({ start }) => start > listedAt);
    if (without) removals.set(id, without.end);
  }
  return removals;
}
