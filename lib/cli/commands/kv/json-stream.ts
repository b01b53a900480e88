import { messageOf, QuorateError } from "../../../core/errors.ts";
import { printableJson } from "../../../core/text.ts";
import { type Output, PipeClosed } from "../../output.ts";

export type PrintKeys = (revision: number, entries: object[]) => void;

/** Prints `{"revision":N,"keys":[…],…}` as the keys come. `work` prints at least once, and gives the last fields. */
export async function streamKeysJson(out: Output, work: (print: PrintKeys) => Promise<object>): Promise<void> {
  let separator = "";
  const print: PrintKeys = (revision, entries) => {
    if (!out.started) out.write(`{"revision":${revision},"keys":[`);
    if (entries.length === 0) return;
    out.write(separator + printableJson(entries).slice(1, -1));
    separator = ",";
  };
  const end = (fields: object): void => out.write(`],${printableJson(fields).slice(1)}\n`);
  try {
    end(await work(print));
  } catch (error) {
    if (!out.started || error instanceof PipeClosed) throw error;
    // The document has begun, so the error goes inside it.
    const known = error instanceof QuorateError ? error : undefined;
    const kind = out.host.stop.aborted ? "interrupted" : known?.kind ?? "failed";
    end({ error: { kind, message: messageOf(error), ...known?.details } });
    throw error;
  }
}
