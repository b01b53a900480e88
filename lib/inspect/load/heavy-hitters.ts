/**
 * The heaviest of any number of names, in bounded memory. This is the Space-Saving summary, with its evictions made in
 * batches. A name is never lost if it has more than 1/`capacity` of all the weight.
 */
export class HeavyHitters<Tally> {
  readonly #entries = new Map<string, { atMost: number; tally: Tally }>();
  #missed = 0;

  constructor(readonly capacity: number, readonly newTally: () => Tally) {}

  /** The most weight that any name's tally can have missed. It is 0 until a name is evicted. */
  get missed(): number {
    return this.#missed;
  }

  /** Gives the name's tally, for the caller to count in. */
  add(name: string, weight: number): Tally {
    let entry = this.#entries.get(name);
    if (!entry) {
      if (this.#entries.size >= 2 * this.capacity) this.#evict();
      this.#entries.set(name, entry = { atMost: this.#missed, tally: this.newTally() });
    }
    entry.atMost += weight;
    return entry.tally;
  }

  *[Symbol.iterator](): Generator<[string, Tally]> {
    for (const [name, { tally }] of this.#entries) yield [name, tally];
  }

  #evict(): void {
    const lightest = [...this.#entries].sort(([, a], [, b]) => b.atMost - a.atMost).slice(this.capacity);
    this.#missed = lightest[0][1].atMost;
    for (const [name] of lightest) this.#entries.delete(name);
  }
}
