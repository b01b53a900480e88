/** A member is up when it has just answered a linearizable read. Unknown counts as down. */
export interface Seat {
  id: string;
  learner: boolean;
  up: boolean;
}

export interface QuorumCount {
  safe: boolean;
  /** Voters in the cluster after the change. */
  voters: number;
  /** Those of them that are up. */
  up: number;
  needed: number;
}

export function voterCount(members: Pick<Seat, "learner">[]): number {
  return members.filter(({ learner }) => !learner).length;
}

export function majority(voters: number): number {
  return Math.floor(voters / 2) + 1;
}

/** How many more voters may fail; negative when quorum is already lost. */
export function spareVoters(seats: Seat[]): number {
  const { up, needed } = count(seats);
  return up - needed;
}

/** The same, whichever fail, if some pairs cannot talk. One voter must still reach a majority, with itself. */
export function spareVotersWithout(seats: Seat[], links: Pick<Seat, "id">[][]): number {
  if (links.length === 0) return spareVoters(seats);
  const { needed } = count(seats);
  const voters = seats.filter(({ up, learner }) => up && !learner).map(({ id }) => id);
  const cut = new Set(links.flatMap(([a, b]) => [`${a.id} ${b.id}`, `${b.id} ${a.id}`]));
  let spare = voters.length;
  for (let failed = 0; failed < 2 ** voters.length; failed++) {
    const left = voters.filter((_, index) => !(failed >> index & 1));
    const canLead = (id: string): boolean => left.filter((other) => !cut.has(`${id} ${other}`)).length >= needed;
    if (!left.some(canLead)) spare = Math.min(spare, voters.length - left.length - 1);
  }
  return spare;
}

export function afterStopping(seats: Seat[], id: string): QuorumCount {
  return count(seats.map((seat) => seat.id === id ? { ...seat, up: false } : seat));
}

export function afterRemoving(seats: Seat[], id: string): QuorumCount {
  return count(seats.filter((seat) => seat.id !== id));
}

function count(seats: Seat[]): QuorumCount {
  const voters = seats.filter((seat) => !seat.learner);
  const up = voters.filter((seat) => seat.up).length;
  const needed = majority(voters.length);
  return { safe: up >= needed, voters: voters.length, up, needed };
}
