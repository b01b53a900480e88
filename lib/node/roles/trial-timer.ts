// Gives up a trial that outlasts its patience.
import { after, onAbort } from "../../sys/time.ts";
import { CHILD_STOP_MS } from "../process/child.ts";
import type { StoreWriter } from "../state/writer.ts";

export class TrialTimer {
  #id?: string;
  #cancel?: () => void;
  #expired = false;

  constructor(readonly writer: StoreWriter, readonly giveUp: () => Promise<unknown>, readonly signal: AbortSignal) {
    onAbort(signal, writer.onChange(() => this.#follow()));
    onAbort(signal, () => this.#cancel?.());
    this.#follow();
  }

  /** The child that was started for this change gets the whole patience. */
  restartFor(changeId: string | undefined): void {
    if (changeId !== undefined && changeId === this.#id && !this.#expired) this.#arm(0);
  }

  /** Runs the end of a trial, which must not be overtaken. It throws if the time has run out already. */
  async whileHeld(work: () => Promise<void>): Promise<void> {
    if (this.#expired) throw new Error("the trial is being given up");
    this.#cancel?.();
    await work().finally(() => this.#id !== undefined && this.#arm(0));
  }

  #follow(): void {
    const { trial } = this.writer.state;
    const id = trial?.failure ? undefined : trial?.change.id;
    if (id === this.#id) return;
    this.#cancel?.();
    [this.#id, this.#expired] = [id, false];
    // The old child's stop comes first.
    if (id !== undefined) this.#arm(trial!.restartsChild ? 2 * CHILD_STOP_MS : 0);
  }

  #arm(extraMs: number): void {
    this.#cancel?.();
    if (this.signal.aborted) return;
    this.#cancel = after(this.writer.state.trial!.change.patienceMs + extraMs, () => {
      this.#expired = true;
      this.giveUp().finally(() => this.#expired = false);
    });
  }
}
