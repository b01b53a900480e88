import { rest } from "../../sys/time.ts";
import type { CutReason } from "../pool/observer.ts";
import type { Pool } from "../pool/pool.ts";
import type { Link } from "../relay/link.ts";

const POLL_MS = 10;
const IDLE_MS = 250;
const LONG_IDLE_MS = 5000;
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
  const leftToEtcd = (link: Link): boolean => member === "restarts" && link.encrypted === true;
  const idleMs = (link: Link, now: number): number => {
    if (member === "stops") return STOPPING_IDLE_MS;
    // Even an idle connection may send a write just as it is closed. One that has been idle for long is unlikely to.
    if (leftToEtcd(link)) return Math.min(LONG_IDLE_MS, Math.max(IDLE_MS, (now - link.openedAt) / 2));
    return Math.min(IDLE_MS, deadlineMs / 2);
  };
  const isDone = (link: Link, now: number): boolean =>
    link.calls ? link.calls.finished : !link.waits() && now - link.activeAt >= idleMs(link, now);
  let links: Link[] = [];
  const forget = (): void => links.forEach((link) => link.onLastAnswer = undefined);
  try {
    do {
      const now = performance.now();
      forget();
      links = [...move.links()].filter((link) => !link.closed && !(leftToEtcd(link) && now > startedAt + 2 * IDLE_MS));
      if (now >= startedAt + deadlineMs) return void (member === "restarts" || pool.close(links, lateReason));
      for (const link of links) {
        if (link.calls) link.sayGoodbye();
        else if (member !== "stops" && !leftToEtcd(link)) {
          link.onLastAnswer = () => void (link.waits() || pool.close([link], reason));
        }
      }
      // A write fails if it is sent before the client has noticed the close, and a client that is dialling and shaking
      // hands for its idle connections notices late. So the busy ones go first.
      const busyFirst = now < startedAt + deadlineMs / 2 &&
        links.some((link) => link.onLastAnswer && !isDone(link, now) && link.activeAt > startedAt - IDLE_MS);
      pool.close(links.filter((link) => isDone(link, now) && (link.calls || !busyFirst)), reason);
    } while (links.some((link) => !link.closed) && await rest(POLL_MS, signal));
  } finally {
    forget();
  }
}
