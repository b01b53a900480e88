// Random events for the model in start-model.ts. Each names one of its methods.
import * as fc from "fast-check";

const index = fc.nat(4);
const event = fc.oneof(
  { weight: 8, arbitrary: fc.tuple(fc.constant("advance"), index, fc.integer({ min: 1, max: 12 })) },
  { weight: 7, arbitrary: fc.tuple(fc.constant("rounds"), fc.integer({ min: 1, max: 60 })) },
  { weight: 4, arbitrary: fc.tuple(fc.constantFrom("boot", "write"), index) },
  { weight: 3, arbitrary: fc.tuple(fc.constant("crash"), index) },
  { weight: 2, arbitrary: fc.tuple(fc.constant("wipe"), index, fc.constantFrom("machine", "data")) },
  { weight: 1, arbitrary: fc.tuple(fc.constant("split"), fc.nat(31)) },
  { weight: 3, arbitrary: fc.tuple(fc.constantFrom("mend", "bootAll", "sweep")) },
  { weight: 2, arbitrary: fc.tuple(fc.constant("up"), index, fc.boolean()) },
  { weight: 1, arbitrary: fc.tuple(fc.constant("leave"), index, fc.integer({ min: 1, max: 3 })) },
  { weight: 1, arbitrary: fc.tuple(fc.constant("reset"), index, fc.nat(31)) },
);

export const histories = fc.record({
  size: fc.constantFrom(1, 3, 3, 4, 5),
  /** The first three nodes know only each other, as in a cluster that has grown. */
  grown: fc.boolean(),
  events: fc.array(event, { maxLength: 100, size: "max" }),
});
