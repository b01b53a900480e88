// The order in which a restore writes, so that no controller of Kubernetes undoes it.
//
// - An owner comes before what it owns, or the garbage collector deletes the dependent.
// - An owner that has none itself shares a transaction with its dependents, before its controller can make new ones.
// - The collector remembers deleted owners by UID, and believes that over the API server. So it deletes an owned object
//   that it first hears of through a dependent. Such dependents come a wave later, once it has seen the object itself.
import type { KeyGroup } from "./rule.ts";

/**
 * - `definition`: a CustomResourceDefinition, which must be served before anybody asks for its objects.
 * - `data`: what a controller would make anew, and empty, if it found it missing.
 * - `opaque`: its owners cannot be read, so it comes after all that could be one.
 * - `bound`: a controller deletes it unless the claim or the service account that it names is there.
 * - `namespace`: while it is missing, the API server lets no controller create anything in it.
 */
export type WriteStage = "definition" | "data" | "other" | "opaque" | "bound" | "namespace";

/** The keys of a restore, by their positions. There may be millions, so they are not a record each. */
export interface OwnerGraph {
  /** In latin1, which sorts as etcd does. */
  keys: readonly string[];
  stages: readonly WriteStage[];
  /** Whether it has owners, among the keys or not. */
  isOwned(index: number): boolean;
  /** Those among the keys, in a new array. */
  ownersOf(index: number): number[];
  /** Asked only of opaque keys. */
  createRevision(index: number): number;
}

/** More waves than any chain of owners takes. */
const STAGE_WAVES = 2 ** 26;
const RANKS: Record<WriteStage, number> = { definition: 0, data: 0, other: 1, opaque: 1, bound: 1, namespace: 2 };

/** Whether the controllers must have seen this key before the next wave is written. */
export function mustSettle(graph: OwnerGraph, index: number): boolean {
  return graph.isOwned(index) || graph.stages[index] === "opaque" || graph.stages[index] === "definition";
}

function firstWave(stage: WriteStage, isOwner: boolean): number {
  if (stage === "definition") return 0;
  if (stage === "opaque") return (isOwner ? 1 : 2) * STAGE_WAVES;
  return (stage === "bound" || stage === "namespace") && !isOwner ? 3 * STAGE_WAVES : 1;
}

/** Where nothing else decides, the keys are sorted. Those that own each other make one group. */
export function* writeOrder(graph: OwnerGraph): Generator<KeyGroup> {
  const { keys, stages } = graph;
  const ownersOf = (index: number): number[] => graph.ownersOf(index);
  const isOwner = new Uint8Array(keys.length);
  for (const index of keys.keys()) for (const owner of ownersOf(index)) isOwner[owner] = 1;
  // Of two opaque objects, the older is likelier to be the owner, since a reference needs its UID.
  const age = (index: number): number => stages[index] === "opaque" ? graph.createRevision(index) : 0;
  const byKey = (a: number, b: number): number => a === b ? 0 : keys[a] < keys[b] ? -1 : 1;
  const compare = (a: number, b: number): number =>
    RANKS[stages[a]] - RANKS[stages[b]] || age(a) - age(b) || byKey(a, b);
  const waves = new Int32Array(keys.length).fill(-1);
  /** The first key of each key's group. */
  const heads = new Int32Array(keys.length);
  for (const members of ownersFirst(keys.length, ownersOf)) {
    const isCycle = members.length > 1;
    const owners = members.flatMap((member) => ownersOf(member)).filter((owner) => waves[owner] >= 0);
    let wave = 0;
    for (const member of members) wave = Math.max(wave, firstWave(stages[member], isOwner[member] === 1));
    for (const owner of owners) wave = Math.max(wave, waves[owner] + Number(isCycle || mustSettle(graph, owner)));
    const head = owners.filter((owner) => waves[owner] === wave).sort(compare).at(-1) ?? members[0];
    for (const member of members) [waves[member], heads[member]] = [wave, head];
  }
  const order = new Uint32Array(keys.length).map((_, index) => index).sort((a, b) =>
    waves[a] - waves[b] || compare(heads[a], heads[b]) || Number(b === heads[b]) - Number(a === heads[a]) || byKey(a, b)
  );
  let group: number[] = [];
  for (const [position, index] of order.entries()) {
    group.push(index);
    if (heads[order[position + 1]] === heads[index]) continue;
    yield { wave: waves[index], positions: group };
    group = [];
  }
}

/** Tarjan's strongly connected components, each after those that own it. A chain may be too long for recursion. */
function* ownersFirst(count: number, ownersOf: (index: number) => number[]): Generator<number[]> {
  const DONE = 2 ** 31 - 1;
  /** 0 before a key's visit, and then the earliest visit that it leads back to. */
  const lowLinks = new Int32Array(count);
  const pending: number[] = [];
  const path: { index: number; visit: number; unvisited: number[]; pendingAt: number }[] = [];
  let visits = 0;
  const enter = (index: number): void => {
    lowLinks[index] = ++visits;
    path.push({ index, visit: visits, unvisited: ownersOf(index), pendingAt: pending.length });
    pending.push(index);
  };
  for (let start = 0; start < count; start++) {
    if (lowLinks[start] === 0) enter(start);
    while (path.length > 0) {
      const { index, visit, unvisited, pendingAt } = path.at(-1)!;
      const owner = unvisited.at(-1);
      if (owner === undefined) {
        path.pop();
        if (lowLinks[index] < visit) continue;
        const members = pending.splice(pendingAt);
        for (const member of members) lowLinks[member] = DONE;
        yield members;
      } else if (lowLinks[owner] === 0) enter(owner);
      else lowLinks[index] = Math.min(lowLinks[index], lowLinks[unvisited.pop()!]);
    }
  }
}
