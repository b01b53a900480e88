// Together they reach back further than the longest wait between an election and the closing of what it stranded.
const APART_MS = 100;
const KEPT = 40;

/** When a client has spoken since the member last did. The oldest time is not enough: it may only have opened a stream. */
export class Unanswered {
  #first?: number;
  #later?: number[];

  get any(): boolean {
    return this.#first !== undefined;
  }

  asked(now: number): void {
    if (this.#first === undefined) this.#first = now;
    else if (now - (this.#later?.at(-1) ?? this.#first) >= APART_MS) {
      this.#later = [...this.#later?.slice(1 - KEPT) ?? [], now];
    }
  }

  clear(): void {
    this.#first = this.#later = undefined;
  }

  within(from: number, to: number): boolean {
    return this.#first !== undefined && [this.#first, ...this.#later ?? []].some((at) => at >= from && at <= to);
  }
}
