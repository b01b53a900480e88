export const BALANCES = ["sticky", "spread"] as const;
export type Balance = typeof BALANCES[number];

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

/** Where the next client goes. `inUse` is where the last one went. */
export function choose<C extends Candidate>(candidates: C[], balance: Balance, inUse: C | undefined): C | undefined {
  const bestTier = Math.min(...candidates.map(tier));
  const level = candidates.filter((candidate) => tier(candidate) === bestTier);
  const best = level.every((c) => c.clientsFail) ? level : level.filter((c) => !c.clientsFail);
  const preferred = best.filter((c) =>
    c.advertised || !best.some((other) => other.advertised && other.member === c.member)
  );
  if (balance === "sticky" && inUse) {
    const same = preferred.includes(inUse) ? inUse : preferred.find((c) => c.member === inUse.member);
    if (same) return same;
  }
  const load = (member: string): number =>
    balance === "sticky" ? 0 : candidates.reduce((sum, c) => c.member === member ? sum + c.connections : sum, 0);
  // A roll has finished with the member that came back last, so clients that go there need not move again.
  const rolling = candidates.some((c) => c.drained);
  return preferred.sort((a, b) =>
    (bestTier === 5 && b.provenAt - a.provenAt) || load(a.member) - load(b.member) ||
    (rolling && b.returnedAt - a.returnedAt) || a.lot - b.lot
  )[0];
}
