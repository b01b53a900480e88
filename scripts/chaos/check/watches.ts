// Compares what each watcher received, and what each writer was told, with etcd's own record of the changes.
import { type Change, type History, seconds, type Watcher } from "../history.ts";
import { fairTime } from "./fair-time.ts";

/** Shorter than the longer faults, so that a proxy which merely waits for one to end is caught. */
export const DELIVERY_BOUND_MS = 5000;

export function checkWatches(history: History): string[] {
  return [
    ...checkRecord(history),
    ...history.watchers.flatMap((watcher) =>
      [...checkOrder(watcher, history.changes), ...checkDelay(watcher, history)]
        .map((problem) => `the watcher on ${watcher.proxy} ${problem}`)
    ),
  ];
}

function checkRecord({ operations, changes }: History): string[] {
  const byValue = Map.groupBy(changes, ({ value }) => value);
  return operations.flatMap(({ kind, value, unknown, revision }) => {
    if (kind !== "write") return [];
    const applied = byValue.get(value!) ?? [];
    if (applied.length > 1) return [`the write of ${value} was applied ${applied.length} times`];
    if (unknown || applied[0]?.revision === revision) return [];
    return [`the write of ${value}, acknowledged at revision ${revision}, is not in etcd's record there`];
  });
}

function same(a: Change, b: Change | undefined): boolean {
  return a.revision === b?.revision && a.key === b.key && a.value === b.value;
}

/** Names only the first fault, since everything after it is out of step too. */
function checkOrder({ received }: Watcher, changes: Change[]): string[] {
  const index = received.findIndex((event, index) => !same(event, changes[index]));
  if (index < 0) {
    const missed = changes[received.length];
    return missed ? [`never received revision ${missed.revision} or any later one`] : [];
  }
  const [event, due] = [received[index], changes[index]];
  const what = `revision ${event.revision}`;
  const when = `at ${seconds(event.at)}`;
  if (!changes.some((change) => same(event, change))) {
    return [`received ${event.value} as ${what} ${when}, which is not in etcd's record`];
  }
  if (!due || event.revision < due.revision) return [`received ${what} again ${when}`];
  if (received.some((later) => same(later, due))) return [`received ${what} before ${due.revision} ${when}`];
  return [`skipped revision ${due.revision} ${when}`];
}

function checkDelay({ proxy, received }: Watcher, history: History): string[] {
  const arrivals = new Map(received.toReversed().map(({ revision, at }) => [revision, at]));
  const fair = fairTime(history, proxy);
  for (const { kind, unknown, revision, end: start } of history.operations) {
    const end = arrivals.get(revision!);
    if (kind !== "write" || unknown || end === undefined || end - start <= DELIVERY_BOUND_MS) continue;
    if (fair({ start, end }) > DELIVERY_BOUND_MS) {
      return [`waited from ${seconds(start)} to ${seconds(end)} for revision ${revision}, while the cluster served`];
    }
  }
  return [];
}
