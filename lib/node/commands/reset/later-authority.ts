// What a location's later backups know of the CA, so that going back in time lets in nobody who was cut off since.
import { findSnapshots } from "../../../backup/inventory.ts";
import { JOURNAL_FOLDER, listChains } from "../../../backup/journal/chain.ts";
import { type Stretch, stretchesIn } from "../../../backup/journal/moment.ts";
import { openMoment } from "../../../backup/open-moment.ts";
import type { Store } from "../../../backup/store/store.ts";
import { messageOf, QuorateError } from "../../../core/errors.ts";
import { silentLogger } from "../../../sys/log.ts";
import { needsLaterToken } from "../../pki/authority.ts";
import { openBackupAuthority } from "../../pki/backup-copy.ts";
import type { Authority } from "../../rules/authority.ts";
import type { ResetOptions } from "./options.ts";
import type { Origin } from "./origin.ts";

/** Each is read whole, while the operator waits. */
const MAX_TRIES = 3;

/** From the latest one that can be read. Nothing, if there is none after the chosen backup. */
export async function authorityInLaterBackup(
  { members, contents }: Origin,
  token: string,
  { backup, log, signal, progress, tempDir, identityFile, usesReserve }: ResetOptions,
): Promise<Authority | undefined> {
  const clusterId = (await backup?.highestBackup?.(members))?.clusterId;
  if (!backup || clusterId === undefined) return undefined;
  const { location } = backup;
  const reading = { signal, progress, log: silentLogger, tempDir, identityFile, usesReserve, clusterId };
  const later = (await highestFirst(location, clusterId)).filter(({ toRevision }) => toRevision > contents!.revision);
  for (const { toRevision: revision, span } of later.slice(0, MAX_TRIES)) {
    const what = `the later backup of revision ${revision} in ${location.location}`;
    try {
      await using past = await openMoment(location, { ...reading, revision, chain: span?.chain.id });
      return await openBackupAuthority(past, token, what);
    } catch (error) {
      signal.throwIfAborted();
      if (needsLaterToken(error)) {
        const remedy = "give that one as --token-file and this one as --old-token-file; if it is lost, copy the " +
          "chosen backup to a folder of its own";
        throw new QuorateError("denied", `${messageOf(error)}; ${remedy}`);
      }
      const risk = 'so the reset may undo a "client remove", a "client enforce" or a change of the CA';
      log.warn(`${what} cannot be read, ${risk}: ${messageOf(error)}`);
    }
  }
}

async function highestFirst(location: Store, clusterId: string): Promise<Stretch[]> {
  using journal = await location.within(JOURNAL_FOLDER, false);
  const [chains, snapshots] = [await listChains(journal), await findSnapshots(location, await location.list())];
  return stretchesIn(chains, snapshots, { clusterId }).sort((a, b) => b.toRevision - a.toRevision);
}
