// Which chain `verify` checks, and when a good backup is too old.
import { messageOf, QuorateError } from "../../core/errors.ts";
import { formatDuration } from "../../core/units.ts";
import { JOURNAL_FOLDER, lastWrittenMs, listChains, type Span, spansOf } from "../journal/chain.ts";
import { CLOCK_SKEW_MS } from "../journal/clock.ts";
import { chooseStretch } from "../journal/moment.ts";
import { lockLocation } from "../store/folder-store.ts";
import type { Store } from "../store/store.ts";
import { type RehearsalOptions, rehearseChain } from "./rehearse.ts";

export function requireFresh({ what, ms }: { what: string; ms: number }, maxAgeMs: number, nowMs: number): void {
  const createdAt = new Date(ms).toISOString();
  // Such a file stays the newest, and would keep the alert quiet long after the saves have stopped.
  if (ms > nowMs + CLOCK_SKEW_MS) {
    throw new QuorateError(
      "failed",
      `${what} is good, but is dated ${createdAt}, so its age is unknown; check the clocks, or move it away`,
      { details: { problem: "future", createdAt } },
    );
  }
  if (nowMs - ms <= maxAgeMs) return;
  throw new QuorateError(
    "failed",
    `${what} is good, but ${formatDuration(nowMs - ms)} old, which is over --max-age; check that saves still run`,
    {
      details: { problem: "too-old", createdAt },
    },
  );
}

/** Nothing, if no chain goes on from a snapshot of that time. */
export async function verifyJournal(
  store: Store,
  snapshotMs: number,
  options: RehearsalOptions & { refusesDoubt: boolean },
): Promise<Span & { built: boolean } | undefined> {
  const sinceMs = snapshotMs - CLOCK_SKEW_MS;
  using _lock = await lockLocation(store, "to read");
  using journal = await store.within(JOURNAL_FOLDER, false);
  const chains = (await listChains(journal)).filter((each) =>
    (options.clusterId ?? each.clusterId) === each.clusterId && spansOf(each).length > 0
  );
  const chain = chains.at(-1);
  const reaches = chain &&
    (spansOf(chain).some(({ toMs }) => toMs >= sinceMs) || lastWrittenMs(chain) >= sinceMs);
  if (!reaches) return undefined;
  const span = await rehearseChain(journal, chain, options);
  if (chains.some(({ clusterId }) => clusterId !== chain.clusterId)) {
    options.log.warn(
      `it holds earlier clusters too, so a restore of this moment needs --cluster-id ${chain.clusterId}`,
    );
  }
  // A restore will not take the newest moment of a wiped cluster. `--latest` only warns of its doubts.
  await Promise.try(() => chooseStretch(chains, [], { clusterId: chain.clusterId }, store.location))
    .catch((error) => options.refusesDoubt ? Promise.reject(error) : options.log.warn(messageOf(error)));
  return span;
}
