export interface OutputStream {
  isTerminal: boolean;
  /** Throws `Deno.errors.BrokenPipe` when nobody reads any more. */
  write(bytes: Uint8Array): void;
  /** The same, but signals and timers are still heard while the reader stalls. */
  writeInBackground(bytes: Uint8Array): Promise<void>;
}

/** All that the command line takes from the process. */
export interface Host {
  /** The file that the operator ran. */
  program: string;
  args: string[];
  env: Record<string, string>;
  stdin: { isTerminal(): boolean; read(buffer: Uint8Array): Promise<number | null> };
  stdout: OutputStream;
  stderr: OutputStream;
  /** Aborts with `Interrupted` on SIGINT or SIGTERM. */
  stop: AbortSignal;
  /** Returns the function that stops listening. */
  onHangup(action: () => void): () => void;
  /** In place of its exit, and once its output is written, the process runs this program. */
  runNext(argv: string[]): void;
}
