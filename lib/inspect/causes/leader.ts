import { memberLabel } from "../../core/member.ts";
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

export function suspectLeader(evidence: Evidence): Suspicion {
  // A member that is cut off loses and finds the same leader, which counts as a change too.
  const all = watchedMembers(evidence);
  const voters = all.filter(({ member }) => member.up);
  const watched = voters.length > 0 ? voters : all;
  const histories = watched.map((each): History => ({
    watched: each,
    changes: each.last.leadersSeen - 1,
    uptimeMs: Math.max(0, evidence.nowMs - (each.last.startedAtMs ?? 0)),
  })).filter(({ changes, uptimeMs }) => changes >= SOME && changes * HOUR_MS >= uptimeMs)
    .sort((a, b) => b.changes - a.changes);
  const often = histories.filter(({ changes }) => changes >= MANY);
  const recent = often.find(({ uptimeMs }) => uptimeMs <= RECENT_MS);
  const live = watched.map(({ vitals }) => vitals).sort((a, b) => b.leaderChanges - a.leaderChanges).at(0);
  const changes = live?.leaderChanges ?? 0;
  const count = changes >= 2
    ? `${changes} times in the last ${formatDuration(live!.elapsedMs)}`
    : changes === 1 && often.length > 0
    ? `once just now, and ${describe(often[0])}`
    : recent && describe(recent);
  if (count === undefined) {
    const warnings = often.slice(0, 1).map((history) => `the leader is steady now, but changed ${describe(history)}`);
    return { findings: [], warnings, unsure: changes > 0 || histories.length > 0 };
  }
  const { view, rounds } = evidence;
  const ids = [view.leaderId, ...rounds.flatMap(({ samples }) => [...samples].flatMap(([id, s]) => s.leads ? id : []))];
  const leaders = [...new Set(ids)].flatMap((id) => view.members.find((member) => member.id === id) ?? []);
  const names = leaders.map(memberLabel).join(", ");
  const who = leaders.length > 1 ? `; it went between ${names}` : leaders.length > 0 ? `; it was last ${names}` : "";
  return { findings: [found(`the leader keeps changing: ${count}${who}`, REMEDY, leaders.at(0)?.id)] };
}

function describe({ watched, changes, uptimeMs }: History): string {
  return `${changes} times in the ${formatDuration(uptimeMs)} since ${memberLabel(watched.member)} started`;
}
