// A few numbers for each of millions of keys. A Map of strings would take ten times the memory.

// Each part grows by itself, so the table is never held twice.
const PARTS = 64;
const FIRST_SLOTS = 16;
const MAX_LOAD = 0.8;
const GROWTH = 1.5;
const [HASH, CHECK, LIVE, CHANGES, WORDS] = [0, 1, 2, 3, 4];

export interface KeySize {
  /** Of the key and its value. 0 if it does not exist. */
  liveBytes: number;
  historyBytes: number;
  /** The puts and deletions that are stored, the live one included. */
  changes: number;
}

/** Knows a key by a 64-bit hash, which two of ten million keys share with a chance of 1 in 300,000. */
export class KeyTable {
  readonly #parts = Array.from({ length: PARTS }, () => new Part(FIRST_SLOTS));

  /** Makes a change of `bytes` the key's newest. Gives the sizes from before it. */
  replace(key: Uint8Array, bytes: number, deleted: boolean): KeySize {
    let [hash, check] = [0x811c9dc5, 0x9747b28c];
    for (let index = 0; index < key.length; index++) {
      hash = Math.imul(hash ^ key[index], 0x01000193);
      check = Math.imul(check ^ key[index], 0x5bd1e995);
      check ^= check >>> 15;
    }
    const place = (hash >>>= 0) % PARTS;
    if (this.#parts[place].full) this.#parts[place] = this.#parts[place].grown();
    const part = this.#parts[place];
    const slot = part.claim(hash, check >>> 0);
    const { words, history } = part;
    const at = slot * WORDS;
    const before = { liveBytes: words[at + LIVE], historyBytes: history[slot], changes: words[at + CHANGES]++ };
    history[slot] += before.liveBytes + (deleted ? bytes : 0);
    words[at + LIVE] = deleted ? 0 : bytes;
    return before;
  }
}

/** Open addressing. A slot with no changes is free. */
class Part {
  readonly words: Uint32Array<ArrayBuffer>;
  readonly history: Float64Array<ArrayBuffer>;
  #taken = 0;

  constructor(readonly slots: number) {
    this.words = new Uint32Array(slots * WORDS);
    this.history = new Float64Array(slots);
  }

  get full(): boolean {
    return this.#taken >= this.slots * MAX_LOAD;
  }

  claim(hash: number, check: number): number {
    const { words, slots } = this;
    for (let slot = check % slots;; slot = (slot + 1) % slots) {
      const at = slot * WORDS;
      if (words[at + CHANGES] === 0) {
        this.#taken++;
        words[at + HASH] = hash;
        words[at + CHECK] = check;
      }
      if (words[at + HASH] === hash && words[at + CHECK] === check) return slot;
    }
  }

  /** This one is of no use afterwards: its memory is freed at once. */
  grown(): Part {
    const { words, history } = this;
    const larger = new Part(Math.ceil(this.slots * GROWTH));
    for (let slot = 0, at = 0; slot < this.slots; slot++, at += WORDS) {
      if (words[at + CHANGES] === 0) continue;
      const to = larger.claim(words[at + HASH], words[at + CHECK]);
      larger.words[to * WORDS + LIVE] = words[at + LIVE];
      larger.words[to * WORDS + CHANGES] = words[at + CHANGES];
      larger.history[to] = history[slot];
    }
    words.buffer.transfer(0);
    history.buffer.transfer(0);
    return larger;
  }
}
