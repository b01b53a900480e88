// `snapshot verify`: opens a backup as a restore does, and reads all that etcd would.
import { QuorateError } from "../../core/errors.ts";
import { checkDatabase } from "../format/contents.ts";
import { type Chain, listChains, refuseMissing, type Span, spansOf } from "../journal/chain.ts";
import { blameSegment, checkSegment } from "../journal/segment.ts";
import { openInSpan } from "../open-moment.ts";
import { Past, type PastOptions } from "../past.ts";
import { placeOf, type Store } from "../store/store.ts";
import { blameSnapshot, isSealed, type Verified, verifySnapshot } from "../verify.ts";
import { rehearseBuild } from "./build.ts";

export interface RehearsalOptions extends PastOptions {
  /** More to ask of the moment that a restore would give. `what` names it. */
  inspect?(past: Past, what: string): Promise<void>;
}

/** One that is encrypted, with no key at hand, is checked by its hash alone, and has no `contents`. */
export async function rehearseSnapshot(store: Store, name: string, options: RehearsalOptions): Promise<Verified> {
  using source = await store.open(name);
  if (source && await isSealed(source, options)) return await verifySnapshot(store, name, options);
  await using past = await Past.inSnapshot(store, name, options);
  const { snapshot } = past.base;
  await checkDatabase(past.reader).catch((error) => Promise.reject(blameSnapshot(error, snapshot.place)));
  await options.inspect?.(past, snapshot.place);
  return snapshot;
}

/** Reads every file of the chain, and builds its newest moment if it has the keys. Gives the moments that it has. */
export async function rehearseChain(
  journal: Store,
  chain: Chain,
  options: RehearsalOptions,
): Promise<Span & { built: boolean }> {
  for (const { name } of chain.bases) await rehearseSnapshot(journal, name, { ...options, inspect: undefined });
  for (const [index, segment] of chain.segments.entries()) {
    options.progress.show(`verifying revision ${segment.last}`, index / chain.segments.length);
    // One that has gone was merged or pruned meanwhile, or else the next listing misses it.
    using source = await journal.open(segment.name);
    await (source && checkSegment(source, segment, options))?.catch((error) => {
      throw blameSegment(error, placeOf(journal, segment.name), segment);
    });
  }
  const spans = (await listChains(journal)).filter(({ id }) => id === chain.id).flatMap(spansOf);
  if (spans.length === 0) throw new QuorateError("not-found", `chain ${chain.id} has no snapshot to start from`);
  spans.forEach(refuseMissing);
  const built = options.identityFile !== undefined || !chain.bases.some(({ record }) => record.encryptedTo);
  if (built) {
    await using past = await openInSpan(journal, spans.at(-1)!, { ...options, forRestore: true });
    await rehearseBuild(past);
    await options.inspect?.(past, `chain ${chain.id}`);
  }
  return { ...spans.at(-1)!, fromRevision: spans[0].fromRevision, fromMs: spans[0].fromMs, built };
}
