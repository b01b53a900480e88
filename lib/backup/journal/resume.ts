// Where a writer that has its turn goes on: at the end of the cluster's last chain, or in a new one.
import type { Reporting } from "../../sys/log.ts";
import { Damage } from "../format/source.ts";
import type { Store } from "../store/store.ts";
import { type Chain, describeMissing, listChains, newChain, spansOf } from "./chain.ts";
import type { ChainEnd } from "./feed.ts";
import { checkSegment, NO_MARK, type Segment } from "./segment.ts";

export interface Resumption {
  chain: Chain;
  end: ChainEnd & { untilMs: number };
}

export interface ResumeOptions extends Reporting {
  clusterId: string;
  /** Asked after the listing, so that it is not behind what another writer has stored. */
  currentRevision(): Promise<number>;
  /** The chain that cannot go on. */
  brokenId?: string;
  encryptTo?: string[];
}

export async function resumeOrBegin(journal: Store, options: ResumeOptions): Promise<Resumption> {
  const { clusterId, brokenId } = options;
  const chain = (await listChains(journal)).findLast((each) => each.clusterId === clusterId);
  const revision = await options.currentRevision();
  // A chain's first segments can end at the same moment, and only the later ones have the mark of that revision.
  const marked = ({ mark }: Segment): number => +(mark !== NO_MARK);
  const tail = chain?.segments.toSorted((a, b) => a.last - b.last || a.untilMs - b.untilMs || marked(a) - marked(b)).at(
    -1,
  );
  if (chain && tail && chain.id !== brokenId) {
    const obstacle = await whyNotResume(journal, chain, tail, revision, options);
    if (!obstacle) return { chain, end: tail };
    options.log.warn(`a new chain begins, since ${obstacle}`);
  }
  const startedMs = Math.max(Date.now(), (chain?.startedMs ?? 0) + 1);
  return { chain: newChain(clusterId, startedMs), end: { last: revision, untilMs: 0 } };
}

async function whyNotResume(
  journal: Store,
  chain: Chain,
  tail: Segment,
  revision: number,
  { encryptTo = [], signal }: ResumeOptions,
): Promise<string | undefined> {
  const base = chain.bases.at(-1)?.record;
  if (Math.max(tail.last, base?.revision ?? 0) > revision) return `the cluster has gone back to revision ${revision}`;
  const sameKeys = !base || String(base.encryptedTo?.toSorted() ?? []) === String(encryptTo.toSorted());
  if (!sameKeys || tail.encrypted !== encryptTo.length > 0) {
    return "--encrypt-to has changed; the older chain stays as it was written, until it is pruned";
  }
  using source = await journal.open(tail.name);
  const damage = await (source && checkSegment(source, tail, { signal }))?.catch((error) =>
    error instanceof Damage ? `${tail.name} is damaged` : Promise.reject(error)
  );
  return damage ?? spansOf(chain).map(describeMissing).find(Boolean);
}
