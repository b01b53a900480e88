export const BALANCES = ["nearest", "sticky", "spread"] as const;
export type Balance = typeof BALANCES[number];

/** Members within this of the nearest are as near. */
const MARGIN = { ms: 1, share: 0.25 };
/** In margins. Clients leave a member beyond the first, and go only to one within the second, so that none flaps. */
const [LEAVE_BEYOND, RETURN_WITHIN] = [1.5, 0.5];
export const WELL_FOR_MS = 60_000;

/** An address that may take clients: it has named our cluster, and is no learner. */
export interface Candidate {
  /** Addresses of one member share this. */
  member: string;
  /** Out of probation. */
  healthy: boolean;
  answers: boolean;
  drained: boolean;
  /** When it last stopped being drained. */
  returnedAt: number;
  /** Clients' TLS handshakes fail there. One faulty client can cause that, so it never outweighs the tier. */
  clientsFail: boolean;
  /** The member list names this address. Any other may be a balancer, or on its way out. */
  advertised: boolean;
  /** Since it was last silent, down or drained. */
  wellForMs: number;
  /** Infinity until it has been measured. */
  roundTripMs: number;
  /** It is on this machine. */
  local: boolean;
  connections: number;
  /** When its last answered probe was sent. */
  provenAt: number;
  /** This proxy's own random number for the member, so that a fleet spreads. */
  lot: number;
}

/** 0 is the best: healthy, then drained, then on probation, then silent. */
export function tier({ healthy, answers, drained }: Candidate): number {
  if (answers) return (healthy ? 0 : 2) + (drained ? 1 : 0);
  return healthy ? 4 : 5;
}

/** Those that are fittest for a client. */
function fittest<C extends Candidate>(candidates: C[]): C[] {
  const bestTier = Math.min(...candidates.map(tier));
  const level = candidates.filter((candidate) => tier(candidate) === bestTier);
  const best = level.every((c) => c.clientsFail) ? level : level.filter((c) => !c.clientsFail);
  return best.filter((c) => c.advertised || !best.some((other) => other.advertised && other.member === c.member));
}

/** How many margins farther it is than the nearest of these. */
function excess({ roundTripMs }: Candidate, among: Candidate[]): number {
  const leastMs = Math.min(...among.map((other) => other.roundTripMs));
  return roundTripMs === leastMs ? 0 : (roundTripMs - leastMs) / Math.max(MARGIN.ms, MARGIN.share * leastMs);
}

function byLiking(a: Candidate, b: Candidate): number {
  return +b.local - +a.local || a.lot - b.lot;
}

/** Where the next client goes. `inUse` is where the last one went. */
export function choose<C extends Candidate>(candidates: C[], balance: Balance, inUse: C | undefined): C | undefined {
  const preferred = fittest(candidates);
  if (balance !== "spread" && inUse) {
    const same = preferred.includes(inUse) ? inUse : preferred.find((c) => c.member === inUse.member);
    if (same) return same;
  }
  const load = (member: string): number =>
    balance !== "spread" ? 0 : candidates.reduce((sum, c) => c.member === member ? sum + c.connections : sum, 0);
  // A roll has finished with the member that came back last, so clients that go there need not move again.
  const rolling = candidates.some((c) => c.drained);
  const isFar = (c: C): boolean => excess(c, preferred) > 1;
  return preferred.toSorted((a, b) =>
    (tier(a) === 5 && b.provenAt - a.provenAt) || load(a.member) - load(b.member) ||
    (rolling && b.returnedAt - a.returnedAt) ||
    (balance === "nearest" ? +isFar(a) - +isFar(b) || byLiking(a, b) : a.lot - b.lot)
  )[0];
}

/** For `nearest`: the member to which clients should go back, if it is not the one in use. */
export function betterHome<C extends Candidate>(candidates: C[], inUse: C): C | undefined {
  const fit = fittest(candidates).filter((c) => tier(c) === 0 && !c.clientsFail);
  // A failure is for the next client to act on.
  if (!fit.includes(inUse)) return undefined;
  const settled = fit.filter((c) => c === inUse || c.wellForMs >= WELL_FOR_MS);
  const stays = excess(inUse, settled) <= LEAVE_BEYOND;
  const [home] = settled.filter((c) => c === inUse ? stays : excess(c, settled) <= RETURN_WITHIN).sort(byLiking);
  return home.member === inUse.member ? undefined : home;
}
