// The writer's side of a chain's clock: it runs on the monotonic clock, and leaves a mark when the wall clock steps.
import { type ClockMark, clockMarkName } from "./clock.ts";

const STEP_MS = 500;
const MAX_PARTS = 1000;

/** Where marks go. */
export interface MarkStore {
  put(name: string): Promise<void>;
  remove(name: string): Promise<void>;
}

interface Part extends Pick<ClockMark, "chain" | "sinceMs"> {
  /** From the monotonic clock to the chain's. */
  offsetMs: number;
  marks: ClockMark[];
}

/** From the monotonic clock to the wall clock. A pause between the readings must not pass for a step. */
function wallOffsetMs(): number {
  for (;;) {
    const [before, wallMs, after] = [performance.now(), Date.now(), performance.now()];
    if (after - before < 5) return wallMs - before;
  }
}

/** One for the process, since a step corrects all that it has written, in earlier chains too. */
export class WriterClock {
  #parts: Part[] = [];
  #current!: Part;

  /** Goes on with a chain whose last time is `afterMs`. */
  begin(chain: string, afterMs: number): void {
    const sinceMs = Math.max(Date.now(), afterMs + 1);
    this.#current = { chain, sinceMs, offsetMs: sinceMs - performance.now(), marks: [] };
    this.#parts = [...this.#parts.filter(({ marks }) => marks.length > 0).slice(-MAX_PARTS), this.#current];
  }

  now(): number {
    return Math.round(performance.now() + this.#current.offsetMs);
  }

  get hasStepped(): boolean {
    return this.#current.marks.length > 0 && isOutdated(this.#current, wallOffsetMs());
  }

  /** Before each segment. */
  async mark(store: MarkStore): Promise<void> {
    const offsetMs = wallOffsetMs();
    for (const part of this.#parts.filter((each) => isOutdated(each, offsetMs))) {
      const { chain, sinceMs, marks } = part;
      const mark = {
        chain,
        sinceMs,
        steps: (marks.at(-1)?.steps ?? -1) + 1,
        shiftMs: Math.round(offsetMs - part.offsetMs),
      };
      const name = clockMarkName(mark);
      await store.put(name);
      marks.push({ ...mark, name });
      // The first and the last two are kept, so that a clock that keeps stepping fills no folder.
      if (marks.length > 3) await store.remove(marks.splice(1, 1)[0].name);
    }
  }
}

function isOutdated({ marks, offsetMs }: Part, wallOffset: number): boolean {
  return marks.length === 0 || Math.abs(wallOffset - offsetMs - marks.at(-1)!.shiftMs) > STEP_MS;
}
