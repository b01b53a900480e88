// How far a cluster is known to have come, by earlier restores on this machine and by its other backups.
import { basename, dirname, join } from "node:path";
import { field, RecordFormat } from "../../core/record.ts";
import { shareUrl } from "../../core/endpoint.ts";
import { readInput, writeAtomic } from "../../sys/files.ts";
import type { Peer } from "../format/contents.ts";
import { findSnapshots } from "../inventory.ts";
import { JOURNAL_FOLDER, listChains } from "../journal/chain.ts";
import type { Store } from "../store/store.ts";

const NOTE_FORMAT = new RecordFormat<{ revision: number }>({
  subject: "the note of earlier restores",
  version: 1,
  fields: { revision: field.count },
});

/** Beside the data folder, which is moved away before the next restore. */
function notePath(dataDir: string): string {
  return join(dirname(dataDir), `.${basename(dataDir)}.quorate-revision`);
}

/** The highest revision at which a restore into this folder has started, or 0. */
export async function notedRevision(dataDir: string): Promise<number> {
  return await readInput(notePath(dataDir), "the note").then((bytes) => NOTE_FORMAT.decode(bytes).revision).catch(() =>
    0
  );
}

export async function noteRevision(dataDir: string, revision: number): Promise<void> {
  if (revision > await notedRevision(dataDir)) {
    await writeAtomic(notePath(dataDir), `${NOTE_FORMAT.encode({ revision })}\n`, { mode: 0o644 });
  }
}

/** Of the clusters that have had one of these members' addresses. A location that cannot be listed tells nothing. */
export async function highestBackedUp(store: Store, members: Peer[]): Promise<number> {
  const urls = members.flatMap(({ peerUrls }) => peerUrls);
  try {
    using journal = await store.within(JOURNAL_FOLDER, false);
    const bases = (await listChains(journal)).flatMap((chain) => chain.bases);
    return [...await findSnapshots(store, await store.list()), ...bases].flatMap(({ record }) => record ?? [])
      .filter((record) => record.members.some(({ peerUrls }) => shareUrl(peerUrls, urls)))
      .reduce((highest, { revision }) => Math.max(highest, revision), 0);
  } catch {
    return 0;
  }
}
