// How far a cluster is known to have come, by earlier restores on this machine and by its other backups.
import { dirname, join } from "node:path";
import { field, RecordFormat } from "../../core/record.ts";
import { shareUrl } from "../../core/endpoint.ts";
import { readInput, writeAtomic } from "../../sys/files.ts";
import type { Peer } from "../format/contents.ts";
import type { SnapshotRecord } from "../format/record.ts";
import { findSnapshots } from "../inventory.ts";
import { JOURNAL_FOLDER, listChains } from "../journal/chain.ts";
import type { Store } from "../store/store.ts";

const NOTE_FORMAT = new RecordFormat<{ revision: number }>({
  subject: "the note of earlier restores",
  version: 1,
  fields: { revision: field.count },
});

/** Beside the data folder, which is moved away before the next restore, or is followed by one of another name. */
function notePath(dataDir: string, member: string): string {
  return join(dirname(dataDir), `.quorate-revision-${encodeURIComponent(member)}`);
}

/** The highest revision at which a restore of this member has started here, or 0. */
export async function notedRevision(dataDir: string, member: string): Promise<number> {
  const bytes = await readInput(notePath(dataDir, member), "the note").catch(() => undefined);
  return (bytes && NOTE_FORMAT.tryDecode(bytes)?.revision) ?? 0;
}

export async function noteRevision(dataDir: string, member: string, revision: number): Promise<void> {
  if (revision > await notedRevision(dataDir, member)) {
    await writeAtomic(notePath(dataDir, member), `${NOTE_FORMAT.encode({ revision })}\n`, { mode: 0o644 });
  }
}

/** Of the clusters that have had one of these members' addresses. A location that cannot be listed tells nothing. */
export async function highestBackupIn(store: Store, members: Peer[]): Promise<SnapshotRecord | undefined> {
  const urls = members.flatMap(({ peerUrls }) => peerUrls);
  try {
    using journal = await store.within(JOURNAL_FOLDER, false);
    const bases = (await listChains(journal)).flatMap((chain) => chain.bases);
    return [...await findSnapshots(store, await store.list()), ...bases].flatMap(({ record }) => record ?? [])
      .filter((record) => record.members.some(({ peerUrls }) => shareUrl(peerUrls, urls)))
      .sort((a, b) => b.revision - a.revision || Date.parse(b.createdAt) - Date.parse(a.createdAt))[0];
  } catch {
    return undefined;
  }
}
