// A model of what probes get from an etcd cluster under one seeded fault.
import type { Outcome } from "../../lib/proxy/failover/detector.ts";
import { seededRandom } from "../chaos/schedule.ts";

export interface Profile {
  electionMs: number;
  /** The round trip between two members, and from the proxy to all but the first. */
  betweenSitesMs: number;
  /** The mean of a member's own delay, which has a long tail. */
  diskMs: number;
  /** The longest that the proxy waits for a core, again and again. */
  starvedMs: number;
  /** The share of packets that are lost between the proxy and the members. */
  loss: number;
}

const QUIET: Profile = { electionMs: 1000, betweenSitesMs: 0.3, diskMs: 1, starvedMs: 0, loss: 0 };
export const PROFILES: Record<string, Profile> = {
  "one rack": QUIET,
  "k3s's 5 s elections": { ...QUIET, electionMs: 5000 },
  "100 ms between sites": { ...QUIET, betweenSitesMs: 100 },
  "jittery disks": { ...QUIET, diskMs: 20 },
  "a starved proxy": { ...QUIET, starvedMs: 400 },
  "1 % of packets lost": { ...QUIET, loss: 0.01 },
};

export const FAULTS = [
  "follower frozen",
  "follower isolated",
  "leader frozen",
  "leader moved",
  "quorum lost",
  "uplink dead",
  "proxy paused",
  "shared stall",
  "shared stall, idle clients",
] as const;
export type Fault = typeof FAULTS[number];

// etcd repeats a read's lost quorum request after this long.
const READ_RETRY_MS = 500;
const RESEND_MS = 200;
// The slowest member takes up to this many times as long as the fastest over the same large write.
const STALL_SPREAD = 2;
const MOVE_MS = 20;
const NO_LEADER: Outcome = { kind: "failed", reason: "no leader", alive: true };

export class World {
  readonly random: () => number;
  readonly size: number;
  readonly leader: number;
  /** The member whose clients must be moved, if the fault has one. */
  readonly victim?: number;
  readonly startsAt: number;
  /** When the members that are well answer again. */
  readonly resumesAt: number;
  readonly endsAt: number;
  readonly #stalledUntil: number[];

  constructor(seed: number, readonly profile: Profile, readonly fault: Fault) {
    const draw = seededRandom(seed, 0);
    this.random = () => draw(2 ** 30) / 2 ** 30;
    this.size = draw(2) === 0 ? 3 : 5;
    this.leader = draw(this.size);
    if (fault.startsWith("follower")) this.victim = (this.leader + 1 + draw(this.size - 1)) % this.size;
    if (fault === "leader frozen") this.victim = this.leader;
    this.startsAt = 4000 + 1000 * this.random();
    const electionMs = profile.electionMs * (1 + this.random());
    const outageMs = fault === "leader frozen"
      ? electionMs
      : fault === "leader moved"
      ? MOVE_MS
      : fault.startsWith("shared stall")
      ? 100 + 1400 * this.random()
      : 200 + 4000 * this.random();
    this.resumesAt = this.startsAt +
      (fault.startsWith("follower") ? 0 : outageMs + (fault === "quorum lost" ? electionMs : 0));
    this.endsAt = this.resumesAt + 4000;
    this.#stalledUntil = Array.from(
      { length: fault.startsWith("shared stall") ? this.size : 0 },
      () => this.startsAt + outageMs * (1 + (STALL_SPREAD - 1) * this.random()),
    );
  }

  get changesLeader(): boolean {
    return this.fault === "leader frozen" || this.fault === "leader moved" || this.fault === "quorum lost";
  }

  /** When the proxy next runs, if it wants to at `at`. */
  runsAt(at: number): number {
    if (this.fault === "proxy paused" && at >= this.startsAt && at < this.resumesAt) return this.resumesAt;
    const { starvedMs } = this.profile;
    if (starvedMs === 0) return at;
    // Each slice of time begins with a stall of its own length.
    const slice = Math.floor(at / (1.5 * starvedMs));
    return Math.max(at, slice * 1.5 * starvedMs + seededRandom(slice, this.startsAt | 0)(starvedMs));
  }

  /** What lost packets add to a probe that is asked so many times, so far apart. An ask takes three packets. */
  lossMs(asks: number, everyMs: number): number {
    const { loss } = this.profile;
    for (let ask = 0; ask < asks; ask++) if (loss === 0 || this.random() < (1 - loss) ** 3) return ask * everyMs;
    return RESEND_MS;
  }

  /** What a probe that is sent now gets, and when. Never, if undefined. */
  probe(member: number, now: number): { at: number; outcome: Outcome } | undefined {
    const { betweenSitesMs, diskMs, electionMs } = this.profile;
    const delayMs = (): number =>
      (member === 0 ? 0.2 : betweenSitesMs) + betweenSitesMs * (member === this.leader ? 1 : 2) -
      diskMs * Math.log(1 - this.random());
    const at = now + delayMs();
    const answer = (when: number, term: number): { at: number; outcome: Outcome } => ({
      at: when,
      outcome: { kind: "answered", term },
    });
    // A read that is past its quorum step when the fault begins is still answered.
    if (now + (at - now) * this.random() < this.startsAt || this.fault === "proxy paused") return answer(at, 1);
    if (this.#stalledUntil.length > 0) return answer(Math.max(at, this.#stalledUntil[member]), 1);
    if (member === this.victim) {
      if (this.fault !== "follower isolated") return undefined;
      return now < this.startsAt + electionMs ? undefined : { at: now + 1, outcome: NO_LEADER };
    }
    const term = this.changesLeader ? 2 : 1;
    if (now >= this.resumesAt || this.resumesAt === this.startsAt) {
      // etcd 3.4's new leader drops reads until its first commit.
      const dropped = this.changesLeader && now < this.resumesAt + MOVE_MS + betweenSitesMs && this.random() < 0.3;
      return answer(at + (dropped ? READ_RETRY_MS : 0), term);
    }
    if (this.fault === "leader moved" && this.random() < 0.5) return answer(at + READ_RETRY_MS, term);
    // Once its election timer has fired, a member knows that it has no leader, and says so at once.
    if (this.fault === "quorum lost" && now > this.startsAt + 2 * electionMs) {
      return { at: now + 1, outcome: NO_LEADER };
    }
    const backAt = this.resumesAt + (betweenSitesMs + 30) * this.random();
    // A read that waits through an election either fails or is served under the new leader.
    return this.changesLeader && this.random() < 0.5
      ? { at: backAt, outcome: { kind: "failed", reason: "leader changed", alive: true } }
      : answer(backAt + delayMs(), term);
  }
}
