// What transactions, leases and the journal promise, beyond the order of reads and writes.
import { type History, seconds } from "../history.ts";
import { fairTime } from "./fair-time.ts";
import { DELIVERY_BOUND_MS } from "./watches.ts";

/** A transaction writes only over the revision that it named, and one that was refused writes nothing. */
export function checkTransactions({ operations, changes }: History): string[] {
  const replaced = new Map<string | null, number>();
  for (const ofKey of Map.groupBy(changes, ({ key }) => key).values()) {
    ofKey.forEach(({ value }, index) => replaced.set(value, ofKey[index - 1]?.revision ?? 0));
  }
  return operations.flatMap(({ value, ifRevision, refused }) => {
    if (ifRevision === undefined || !replaced.has(value)) return [];
    if (refused) return [`the transaction of ${value} was refused, and yet applied`];
    const found = replaced.get(value);
    return found === ifRevision
      ? []
      : [`the transaction of ${value} named revision ${ifRevision}, and replaced ${found}`];
  });
}

export function checkLeases(history: History): string[] {
  return history.lostLeases.filter((loss) => fairTime(history, loss.proxy)(loss) > DELIVERY_BOUND_MS).map((
    { proxy, start, end },
  ) => `a lease got no renewal through ${proxy} from ${seconds(start)} to ${seconds(end)}, while the cluster served`);
}

export function checkRestore({ restore }: History): string[] {
  const [cluster, restored] = [new Set(restore?.cluster), new Set(restore?.restored)];
  return [
    ...[...cluster.difference(restored)].map((line) => `the restore lacks ${line}`),
    ...[...restored.difference(cluster)].map((line) => `only the restore has ${line}`),
  ];
}
