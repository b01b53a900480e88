// Finds the users and roles of a moment in the journal, or refuses it.
import { QuorateError } from "../../core/errors.ts";
import { plural } from "../../core/text.ts";
import type { AuthVersion } from "../../etcd/auth.ts";
import type { Logger } from "../../sys/log.ts";
import { type Users, versionOfUsers } from "../format/users.ts";
import { wallTime } from "../journal/clock.ts";
import type { Position, Replay } from "../journal/replay.ts";
import { FRAME_KIND } from "../journal/segment.ts";
import { lastRevisionWithUsers, usersAt } from "../journal/users-rule.ts";

/** The newest moment falls back to the last look, if that costs no more than this. */
const MAX_FALL_BACK_MS = 5000;

export interface UsersWish {
  /** On the chain's own clock. Absent for the end of a revision. */
  timeMs?: number;
  /** No moment was named. */
  newest: boolean;
  allowOldUsers?: boolean;
  log: Logger;
}

export interface MomentUsers {
  users: Users;
  /** It is before the one that the replay reached, if the journal ends in changes that no look followed. */
  moment: Position;
  /** The revision alone gives the same users. */
  pinnedByRevision: boolean;
}

export async function findMomentUsers(
  replay: Replay,
  base: { users: Users; revision: number },
  { timeMs, newest, allowOldUsers, log }: UsersWish,
): Promise<MomentUsers> {
  const { facts, facts: { looks, users: saved }, reached, reached: { revision } } = replay;
  const first = { revision: base.revision, version: versionOfUsers(base.users), timeMs: -Infinity };
  saved.set(first.version, base.users);
  const newestSaved = (upTo: AuthVersion): AuthVersion =>
    Math.max(...saved.keys().filter((version) => version <= upTo));
  for await (const frames of replay.later(([kind]) => kind === FRAME_KIND.authLook || kind === FRAME_KIND.users)) {
    for (const frame of frames) facts.add(frame, revision);
    const passed = looks.at(-1)?.revision! > revision;
    if (passed && newestSaved(Infinity) >= usersAt(first, looks, revision).before.version) break;
  }

  const { verdict, before } = usersAt(first, looks, revision, timeMs);
  const atEnd = usersAt(first, looks, revision);
  const found = {
    users: saved.get(newestSaved(before.version))!,
    moment: reached,
    pinnedByRevision: atEnd.verdict === verdict && atEnd.before.version === before.version,
  };
  const isSaved = saved.has(before.version);
  if (isSaved && verdict === "known") return found;
  const justLooked = reached.timeMs - before.timeMs <= MAX_FALL_BACK_MS;
  // Falling back would drop the last writes of each cluster that has no user, and give the same users.
  if (isSaved && verdict === "unseen" && found.users.authUsers.length === 0) {
    const since = `since revision ${before.revision}, when there were none`;
    log[justLooked ? "info" : "warn"](`this journal has not recorded users ${since}, so authentication is off`);
    return found;
  }
  const why = verdict === "changing"
    ? `the users or roles changed close to revision ${revision}, and the journal cannot tell on which side of it`
    : isSaved
    ? `the journal has not recorded whether the users and roles changed after revision ${before.revision}`
    : `the users or roles had changed by revision ${revision}, and the journal has not saved them`;
  if (allowOldUsers) {
    log.warn(`${why}, so older ones are restored; check them before you let clients in`);
    return found;
  }
  if (newest && isSaved && verdict === "unseen" && justLooked) {
    const left = plural(revision - before.revision, "revision");
    log.warn(`${why}, so this leaves out its last ${left}; --allow-old-users takes those too`);
    return { ...found, moment: { revision: before.revision, timeMs: before.timeMs }, pinnedByRevision: true };
  }
  const lastRevision = lastRevisionWithUsers(first, looks, before, (version) => saved.has(version));
  // The revision of that look may have ended with other users, and then only a time names the moment.
  const justBeforeMs = before.timeMs - 1;
  const byTime = isSaved && lastRevision !== before.revision && Number.isFinite(justBeforeMs) &&
    usersAt(first, looks, before.revision, justBeforeMs).before.version === before.version;
  const words = byTime
    ? `--at ${new Date(wallTime(replay.chain.clock, justBeforeMs)).toISOString()}`
    : lastRevision !== undefined && `--revision ${lastRevision}`;
  const last = words ? `the last moment that can be had is ${words}, and ` : "";
  throw new QuorateError("refused", `${why}; ${last}--allow-old-users restores this one with older users and roles`, {
    details: { problem: "users", lastRevision },
  });
}
