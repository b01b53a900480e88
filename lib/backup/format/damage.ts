import { QuorateError } from "../../core/errors.ts";

export type Problem = "not-a-snapshot" | "cut" | "checksum" | "no-checksum" | "zip" | "database" | "record";

/** A file that was read, and is not a good snapshot. A file that cannot be read is another matter. */
export class Damage extends QuorateError {
  constructor(readonly problem: Problem, message: string) {
    super("usage", message, { details: { problem } });
  }
}
