import { memberLabel } from "../../core/member.ts";
import { majority, voterCount } from "../../core/quorum.ts";
import { formatDuration } from "../../core/units.ts";
import { found } from "../finding.ts";
import { type Evidence, type Suspicion, type Watched, watchedMembers } from "./evidence.ts";

// A rolling restart of five members may hand the leadership over five times.
const MANY = 6;
const SOME = 3;
const HOUR_MS = 3_600_000;
const RECENT_MS = 600_000;
const REMEDY =
  "look for a slow disk, a slow link, a lack of CPU or restarts on the members that lose it; their logs say " +
  "which, and whether a script moves it";

/** etcd counts the changes since a member's start, and does not say when they were. */
interface History {
  watched: Watched;
  changes: number;
  uptimeMs: number;
}

/** A member that is cut off loses and finds the same leader, which it counts as a change. So a majority must agree. */
export function suspectLeader(evidence: Evidence): Suspicion {
  const { view, rounds, nowMs } = evidence;
  const needed = majority(voterCount(view.members));
  const voters = watchedMembers(evidence).filter(({ member }) => !member.learner)
    .sort((a, b) => b.vitals.leaderChanges - a.vitals.leaderChanges);
  const histories = voters.map((watched): History => ({
    watched,
    changes: watched.last.leadersSeen - 1,
    uptimeMs: Math.max(0, nowMs - (watched.last.startedAtMs ?? 0)),
  })).filter(({ changes, uptimeMs }) => changes >= SOME && changes * HOUR_MS >= uptimeMs)
    .sort((a, b) => b.changes - a.changes);
  const many = histories.filter(({ changes }) => changes >= MANY);
  // Each list has the highest count first, so a majority has seen at least what this one has.
  const agreed = <T>(list: T[]): T | undefined => list.at(needed - 1);
  const often = agreed(many);
  const recent = agreed(many.filter(({ uptimeMs }) => uptimeMs <= RECENT_MS));
  const live = agreed(voters)?.vitals;
  const changes = live?.leaderChanges ?? 0;
  const count = changes >= 2
    ? `${changes} times in the last ${formatDuration(live!.elapsedMs)}`
    : changes === 1 && often
    ? `once just now, and ${describe(often)}`
    : recent && describe(recent);
  if (count === undefined) {
    const unsure = voters.some(({ vitals }) => vitals.leaderChanges > 0) || agreed(histories) !== undefined;
    if (often) return { findings: [], warnings: [`the leader is steady now, but changed ${describe(often)}`], unsure };
    const doubt = voters.length < needed ? "; too few voters give metrics to tell whether the leader changed" : "";
    const warnings = voters.flatMap((watched) => {
      const { member, vitals: { leaderChanges, elapsedMs } } = watched;
      const history = many.find((each) => each.watched === watched);
      const times = leaderChanges >= 2
        ? `${leaderChanges} times in the last ${formatDuration(elapsedMs)}`
        : history && `${history.changes} times in the ${formatDuration(history.uptimeMs)} since it started`;
      return times
        ? `${memberLabel(member)} lost the leader ${times}${doubt || "; look at its links and its load"}`
        : [];
    });
    return { findings: [], warnings, unsure, skipped: doubt !== "" && warnings.length > 0 };
  }
  const ids = [view.leaderId, ...rounds.flatMap(({ samples }) => [...samples].flatMap(([id, s]) => s.leads ? id : []))];
  const leaders = [...new Set(ids)].flatMap((id) => view.members.find((member) => member.id === id) ?? []);
  const names = leaders.map(memberLabel).join(", ");
  const who = leaders.length > 1 ? `; it went between ${names}` : leaders.length > 0 ? `; it was last ${names}` : "";
  return { findings: [found(`the leader keeps changing: ${count}${who}`, REMEDY, leaders.at(0)?.id)] };
}

function describe({ watched, changes, uptimeMs }: History): string {
  return `${changes} times in the ${formatDuration(uptimeMs)} since ${memberLabel(watched.member)} started`;
}
