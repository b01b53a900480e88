import { sleepUnlessAborted } from "../../sys/time.ts";
import type { CutReason } from "../pool/observer.ts";
import type { Pool } from "../pool/pool.ts";
import { GAP_MS } from "../relay/last-answer.ts";
import { type Link, OVERLAP_MEMORY_MS } from "../relay/link.ts";
import { HEAD_START_MS } from "../relay/relay.ts";

const POLL_MS = 10;
const IDLE_MS = 250;
const LONG_IDLE_MS = 5000;
const BUSY_FIRST_MS = 1000;
const AWAIT_GAP_MS = 700;
// A member that stops has a second for a slow call after the last answer.
const STOPPING_IDLE_MS = 1000;

export interface Move {
  /**
   * What happens to the member, which decides the fate of connections whose calls cannot be read.
   * - `pauses`: nobody else will tell its clients, so a quiet moment is made for each.
   * - `restarts`: etcd will say goodbye itself, which loses nothing. Busy TLS connections, and slow calls, are left to that.
   * - `stops`: it has said goodbye, and is finishing its calls.
   */
  member: "pauses" | "restarts" | "stops";
  reason: CutReason;
  /** For the connections that are closed at the deadline. Default: `reason`. */
  lateReason?: CutReason;
  deadlineMs: number;
  /** The connections that should go, as of now. The move ends when there are none. */
  links(): Iterable<Link>;
}

/** Ends connections without failing a request: by GOAWAY where HTTP/2 can be read, and else at a quiet moment. */
export async function moveClients(pool: Pool, move: Move, signal: AbortSignal): Promise<void> {
  const { member, reason, lateReason = reason, deadlineMs } = move;
  const startedAt = performance.now();
  let busyAt = -Infinity;
  let links: Link[] = [];
  const forget = (): void => links.forEach((link) => link.onLastAnswer = undefined);
  try {
    do {
      const now = performance.now();
      forget();
      links = [...move.links()].filter((link) => !link.closed);
      if (now >= startedAt + deadlineMs) return void (member === "restarts" || pool.close(links, lateReason));
      // A client that reads a large answer slowly holds the bytes up, which is not a quiet moment.
      for (const link of links) if (link.sending) link.activeAt = now;
      const ways = new Map(links.map((link) => [link, wayOut(link, move, startedAt, now)]));
      if (ways.values().some((way) => way.endsWith("gap"))) busyAt = now;
      const busyFirst = now < startedAt + Math.min(BUSY_FIRST_MS, deadlineMs / 2) && now < busyAt + HEAD_START_MS;
      for (const [link, way] of ways) {
        if (way === "goodbye") link.sayGoodbye();
        if (way === "close in a gap") link.endWithFin();
        if (way === "make a gap") link.onLastAnswer = () => void (link.waits() || pool.close([link], reason));
      }
      // A write fails if it is sent before the client has noticed the close, and a client that is shaking hands for
      // dozens of idle connections notices late. So the busy ones get a head start.
      const closes = (way?: Way): boolean => way === "close as idle" ? !busyFirst : !!way?.startsWith("close");
      pool.close(links.filter((link) => closes(ways.get(link))), reason);
      links = links.filter((link) => ways.get(link) !== "leave");
    } while (links.some((link) => !link.closed) && await sleepUnlessAborted(POLL_MS, signal));
  } finally {
    forget();
  }
}

type Way = "goodbye" | "close" | "close as idle" | "close in a gap" | "await a gap" | "make a gap" | "wait" | "leave";

function wayOut(link: Link, { member, deadlineMs }: Move, startedAt: number, now: number): Way {
  if (link.calls) return link.calls.finished && !link.sending ? "close" : "goodbye";
  const idleMs = link.waits() ? 0 : now - link.activeAt;
  if (member === "stops") return idleMs >= STOPPING_IDLE_MS ? "close" : "wait";
  if (member === "restarts" && link.encrypted) {
    // Even an idle connection may send a write just as it is closed. One that has been idle for long is unlikely to.
    if (idleMs >= Math.min(LONG_IDLE_MS, Math.max(IDLE_MS, (now - link.openedAt) / 2))) return "close";
    return now < startedAt + 2 * IDLE_MS ? "wait" : "leave";
  }
  if (idleMs >= Math.min(IDLE_MS, deadlineMs / 2)) return "close as idle";
  // Where many callers share a connection, no answer stops the next request, and a client with nothing to read notices
  // a close soonest.
  const shared = link.overlappedAt > startedAt - OVERLAP_MEMORY_MS &&
    now < startedAt + Math.min(AWAIT_GAP_MS, deadlineMs / 3);
  return !shared ? "make a gap" : idleMs >= GAP_MS ? "close in a gap" : "await a gap";
}
