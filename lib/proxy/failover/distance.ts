/** About a minute's worth. */
const SAMPLES = 12;

/** How far an address is. Load only ever adds to a round trip, so the least of the recent ones is the network's. */
export class Distance {
  /** It is on this machine. */
  local = false;
  #samples: number[] = [];

  get roundTripMs(): number | undefined {
    return this.#samples.length > 0 ? Math.min(...this.#samples) : undefined;
  }

  measured(ms: number): void {
    this.#samples = [...this.#samples.slice(1 - SAMPLES), ms];
  }
}
