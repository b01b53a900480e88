// Which users and roles a moment had. The writer only looks now and then, so some moments cannot be told.
import type { AuthStatus, AuthVersion } from "../../etcd/auth.ts";

export interface AuthLook extends AuthStatus {
  /** On the chain's own clock. */
  timeMs: number;
}

export interface UsersAt {
  /**
   * - known: the moment had those of `before`.
   * - changing: they changed between `before` and the next look, on either side of the moment.
   * - unseen: nobody looked again.
   */
  verdict: "known" | "changing" | "unseen";
  /** The last look that is not after the moment. */
  before: AuthLook;
}

/** `base` is what the snapshot holds. A moment with no time is the end of its revision. */
export function usersAt(base: AuthLook, looks: AuthLook[], revision: number, timeMs: number = Infinity): UsersAt {
  let before = base;
  let after: AuthLook | undefined;
  for (const look of looks) {
    if (look.version < base.version || look.revision < base.revision) continue;
    if (look.revision <= revision && look.timeMs <= timeMs) before = compareLooks(look, before) > 0 ? look : before;
    else if (look.revision >= revision && (!after || compareLooks(look, after) < 0)) after = look;
  }
  if (before.revision === revision && (timeMs === Infinity || !after)) return { verdict: "known", before };
  return { verdict: !after ? "unseen" : after.version === before.version ? "known" : "changing", before };
}

function compareLooks(a: AuthLook, b: AuthLook): number {
  return a.revision - b.revision || a.version - b.version || a.timeMs - b.timeMs;
}

/** The last revision that ended with users and roles that are saved, and are not from after that look. */
export function lastRevisionWithUsers(
  base: AuthLook,
  looks: AuthLook[],
  { revision, version }: AuthStatus,
  isSaved: (version: AuthVersion) => boolean,
): number | undefined {
  const latestFirst = [base, ...looks].filter((look) =>
    look.revision <= revision && look.revision >= base.revision && look.version >= base.version
  ).sort((a, b) => compareLooks(b, a));
  return latestFirst.find((look, index) =>
    look.revision !== latestFirst[index - 1]?.revision && look.version <= version && isSaved(look.version)
  )
    ?.revision;
}
