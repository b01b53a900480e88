// Turns a history into counts and violations.
import { checkLinearizable } from "./check/linearizable.ts";
import { checkQuorum, overlappingTurns } from "./check/quorum.ts";
import { checkRouting } from "./check/routing.ts";
import { checkWatches } from "./check/watches.ts";
import { checkLeases, checkRestore, checkTransactions } from "./check/writes.ts";
import type { History, Operation } from "./history.ts";

export interface Violation {
  checker: "linearizable" | "transactions" | "watches" | "leases" | "restore" | "routing" | "quorum" | "run";
  message: string;
}

export interface Verdict {
  /** Counts by section and name, which add up over runs. */
  counts: Record<"faults" | "operations" | "commands" | "checked", Record<string, number>>;
  violations: Violation[];
}

function tally(names: string[]): Record<string, number> {
  return Object.fromEntries([...Map.groupBy(names, (name) => name)].map(([name, all]) => [name, all.length]));
}

function operationName({ kind, unknown, ifRevision, refused }: Operation): string {
  const name = ifRevision === undefined ? kind : "transaction";
  return refused ? `refused ${name}` : unknown ? `unknown ${name}` : name;
}

export function judge(history: History): Verdict {
  const from = (checker: Violation["checker"], messages: string[]): Violation[] =>
    messages.map((message) => ({ checker, message }));
  return {
    counts: {
      faults: tally(history.faults.map(({ kind }) => kind)),
      operations: tally(history.operations.map(operationName)),
      commands: tally(history.commands.map(({ name, code }) => `${name} exit ${code}`)),
      checked: {
        "watch events": history.watchers.reduce((sum, { received }) => sum + received.length, 0),
        "compactions": history.compactions,
        "lossy power cuts": history.lossyCuts ?? 0,
        "lease renewals": history.renewals,
        "restored keys": history.restore?.restored.length ?? 0,
        "replies": history.contacts.length,
        "stops and removals": history.reductions.length,
      },
    },
    violations: [
      ...from("linearizable", checkLinearizable(history.operations)),
      ...from("watches", checkWatches(history)),
      ...from("transactions", checkTransactions(history)),
      ...from("leases", checkLeases(history)),
      ...from("restore", checkRestore(history)),
      ...from("routing", checkRouting(history)),
      ...from("quorum", [...checkQuorum(history), ...overlappingTurns(history.turns)]),
      ...from("run", history.mishaps),
    ],
  };
}

const VIOLATIONS_SHOWN = 5;

/** The totals of any number of runs, and the first few violations that each checker found. */
export function summarize(verdicts: Verdict[]): string {
  const lines = (["faults", "operations", "commands", "checked"] as const).map((section) => {
    const totals = new Map<string, number>();
    for (const [name, count] of verdicts.flatMap(({ counts }) => Object.entries(counts[section]))) {
      totals.set(name, (totals.get(name) ?? 0) + count);
    }
    const total = section === "checked" ? "" : `${[...totals.values()].reduce((sum, count) => sum + count, 0)}: `;
    return `${section.padEnd(11)} ${total}${[...totals].sort().map(([name, count]) => `${name} ×${count}`).join(", ")}`;
  });
  const violations = verdicts.flatMap((verdict) => verdict.violations);
  const shown = [...Map.groupBy(violations, ({ checker }) => checker).values()]
    .flatMap((found) => found.slice(0, VIOLATIONS_SHOWN))
    .map(({ checker, message }) => `  ${checker}: ${message}`);
  return [...lines, `violations  ${violations.length}`, ...shown].join("\n");
}
