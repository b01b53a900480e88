// A terminal's whole screen, borrowed and given back.
import { orUndefined } from "../core/errors.ts";

// The second screen, with no cursor, and with no wrapping: a wide character then cannot push the lines down.
const ENTER = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const FATAL_SIGNALS = { SIGHUP: 129, SIGQUIT: 131 } as const;

export interface ScreenSize {
  columns: number;
  rows: number;
}

/** A serial line tells none, and gets the usual one. */
export function terminalSize(): ScreenSize {
  const size = orUndefined(Deno.consoleSize);
  return { columns: size?.columns || 80, rows: size?.rows || 24 };
}

export interface ScreenOptions {
  write(bytes: Uint8Array): void;
  /** Gives printable lines that fit. It is asked again after a resize. */
  render(size: ScreenSize): string[];
  /** Gets what is typed, if stdin is a terminal. */
  onKeys(keys: string): void;
}

/** The terminal is restored on disposal, at any exit of the process, and while the process is suspended. */
export class Screen implements Disposable {
  readonly #undo = new DisposableStack();
  #shown = false;

  constructor(readonly options: ScreenOptions) {
    const leave = (): void => this.#leave();
    globalThis.addEventListener("unload", leave);
    this.#undo.defer(() => globalThis.removeEventListener("unload", leave));
    for (const [signal, code] of Object.entries(FATAL_SIGNALS)) this.#on(signal as Deno.Signal, () => Deno.exit(code));
    this.#on("SIGWINCH", () => this.draw());
    this.#on("SIGCONT", () => this.#enter());
    this.#on("SIGTSTP", () => {
      leave();
      Deno.kill(Deno.pid, "SIGSTOP");
    });
    this.#enter();
    // Without keys, signals still end it.
    if (Deno.stdin.isTerminal()) this.#readKeys().catch(() => {});
  }

  draw(): void {
    if (!this.#shown) return;
    const size = terminalSize();
    const lines = this.options.render(size);
    // Erasing after a full line would take its last character too.
    const erased = Array.from({ length: size.rows }, (_, row) => `\x1b[2K${lines[row] ?? ""}`);
    this.#write(`\x1b[H${erased.join("\r\n")}`);
  }

  #on(signal: Deno.Signal, action: () => void): void {
    Deno.addSignalListener(signal, action);
    this.#undo.defer(() => Deno.removeSignalListener(signal, action));
  }

  #enter(): void {
    takeKeys(true);
    if (!this.#shown) this.#write(ENTER);
    this.#shown = true;
    this.draw();
  }

  #leave(): void {
    if (!this.#shown) return;
    this.#shown = false;
    this.#write(LEAVE);
    takeKeys(false);
  }

  /** A terminal that has hung up takes nothing, and SIGHUP follows. */
  #write(text: string): void {
    orUndefined(() => this.options.write(new TextEncoder().encode(text)));
  }

  async #readKeys(): Promise<void> {
    const buffer = new Uint8Array(64);
    for (let count; !this.#undo.disposed && (count = await Deno.stdin.read(buffer)) !== null;) {
      this.options.onKeys(new TextDecoder().decode(buffer.subarray(0, count)));
    }
  }

  [Symbol.dispose](): void {
    this.#leave();
    this.#undo.dispose();
  }
}

/** Keys arrive at once and are not echoed, while Ctrl-C and Ctrl-Z still send their signals. */
function takeKeys(on: boolean): void {
  if (Deno.stdin.isTerminal()) orUndefined(() => Deno.stdin.setRaw(on, { cbreak: on }));
}
