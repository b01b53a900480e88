// Seeded property tests, and inputs that are nearly right, which reach further into a parser than random text does.
import * as fc from "fast-check";
import { QuorateError } from "../../lib/core/errors.ts";

/** Await it: a throw or a result of false is a rejection. */
export function holds<T>(input: fc.Arbitrary<T>, property: (value: T) => unknown, numRuns = 1000): Promise<void> {
  return fc.assert(fc.property(input, (value) => property(value) !== false), { seed: 20, numRuns });
}

/** One of the samples, with up to three cuts and insertions. */
export function mutationsOf(samples: string[]): fc.Arbitrary<string> {
  const piece = fc.oneof(fc.string({ unit: "binary", maxLength: 3 }), fc.constantFrom(..."0159:/[].@- \n\0\x1b"));
  const edit = fc.tuple(fc.nat(), fc.nat(3), piece);
  return fc.tuple(fc.constantFrom(...samples), fc.array(edit, { maxLength: 3 })).map(([sample, edits]) =>
    edits.reduce((text, [place, cut, inserted]) => {
      const at = place % (text.length + 1);
      return text.slice(0, at) + inserted + text.slice(at + cut);
    }, sample)
  );
}

/** The parser's result, or undefined if it refused with a usage error. Any other error is thrown. */
export function unlessRefused<T>(parse: () => T): T | undefined {
  try {
    return parse();
  } catch (error) {
    if (!(error instanceof QuorateError) || error.kind !== "usage") throw error;
  }
}
