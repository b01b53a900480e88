// What a location's newest backup knows of the CA, so that going back in time lets in nobody who was cut off since.
import { findSnapshots } from "../../../backup/inventory.ts";
import { JOURNAL_FOLDER, listChains } from "../../../backup/journal/chain.ts";
import { chooseStretch } from "../../../backup/journal/moment.ts";
import { openMoment } from "../../../backup/open-moment.ts";
import type { Store } from "../../../backup/store/store.ts";
import { isKind, messageOf, QuorateError } from "../../../core/errors.ts";
import { silentLogger } from "../../../sys/log.ts";
import { openBackupAuthority } from "../../pki/backup-copy.ts";
import type { Authority } from "../../rules/authority.ts";
import type { ResetOptions } from "./options.ts";
import type { Origin } from "./origin.ts";

/** Nothing, if the chosen backup is the newest, or the newest cannot be read. */
export async function authorityInLaterBackup(
  { authority, members, contents }: Origin,
  token: string,
  options: ResetOptions,
): Promise<Authority | undefined> {
  const { backup, log, signal } = options;
  const clusterId = (await backup?.highestBackup?.(members))?.clusterId;
  if (!backup || clusterId === undefined) return undefined;
  const { location } = backup;
  const what = `the newest backup in ${location.location}`;
  const cannotRead = (error: unknown): undefined => {
    signal.throwIfAborted();
    const risk = "so a client that was removed since the chosen one gets in again, and so does a CA that was replaced";
    log.warn(`${what} cannot be read, ${risk}: ${messageOf(error)}`);
  };
  const { progress, tempDir, identityFile, usesReserve } = options;
  const newest = { signal, progress, log: silentLogger, tempDir, identityFile, usesReserve, clusterId };
  await using past = await newestRevision(location, clusterId)
    .then((revision) => revision > contents!.revision ? openMoment(location, newest) : undefined).catch(cannotRead);
  return await (past && openBackupAuthority(past, token, what))?.catch((error) => {
    // Another cluster may have had these addresses.
    if (clusterId !== authority.clusterId || !isKind(error, "denied")) return cannotRead(error);
    const remedy = "give that one as --token-file and this one as --old-token-file; if it is lost, copy the chosen " +
      "backup to a folder of its own";
    throw new QuorateError("denied", `${messageOf(error)}; ${remedy}`);
  });
}

async function newestRevision(location: Store, clusterId: string): Promise<number> {
  using journal = await location.within(JOURNAL_FOLDER, false);
  const [chains, snapshots] = [await listChains(journal), await findSnapshots(location, await location.list())];
  return chooseStretch(chains, snapshots, { clusterId }, location.location).toRevision;
}
