import { basename, resolve } from "node:path";
import type { Peer } from "../../../backup/format/contents.ts";
import type { SnapshotRecord } from "../../../backup/format/record.ts";
import { openMoment } from "../../../backup/open-moment.ts";
import { Past, type PastOptions } from "../../../backup/past.ts";
import { buildSnapshot } from "../../../backup/restore/build.ts";
import { highestBackupIn } from "../../../backup/restore/known-revision.ts";
import type { GuessedLeases } from "../../../backup/restore/moment-leases.ts";
import { FolderStore } from "../../../backup/store/folder-store.ts";
import { parseLocation } from "../../../backup/store/location.ts";
import { Scratch, sweepScratch } from "../../../backup/store/scratch.ts";
import type { Store } from "../../../backup/store/store.ts";
import { QuorateError } from "../../../core/errors.ts";
import type { Context } from "../../context.ts";
import type { Values } from "../../flags.ts";
import { tempDir } from "./flags.ts";
import { chooseSnapshot, type LocationFlags, openLocation } from "./shared.ts";
import type { sourceFlags } from "./source-flags.ts";

type SourceValues =
  & Partial<Values<typeof sourceFlags>>
  & LocationFlags
  & Pick<PastOptions, "whole" | "forRestore" | "allowOldUsers" | "usesReserve" | "clusterId">;

/** Nothing, unless `--snapshot` or `--from` is given. By default it counts as a recovery, and may use etcd's reserve. */
export async function openPast(context: Context, flags: SourceValues): Promise<Past | undefined> {
  const { snapshot, from, at, revision, chain } = flags;
  if (snapshot !== undefined && from !== undefined) {
    throw new QuorateError("usage", "give --snapshot or --from, not both");
  }
  if (at !== undefined && revision !== undefined) throw new QuorateError("usage", "give --at or --revision, not both");
  if (from === undefined && (at ?? chain) !== undefined) {
    throw new QuorateError("usage", "--at and --chain need --from LOCATION");
  }
  const options = {
    usesReserve: true,
    ...flags,
    ...context.reporting,
    clusterId: context.globals.clusterId ?? flags.clusterId,
    tempDir: tempDir(context, flags),
  };
  if (snapshot !== undefined) {
    using chosen = await chooseSnapshot(context, snapshot, flags);
    return await Past.inSnapshot(chosen.store, chosen.name, { ...options, allowBare: true });
  }
  if (from === undefined) return undefined;
  using store = await openLocation(context, parseLocation(from), flags);
  return await openMoment(store, options);
}

export interface ChosenBackup extends AsyncDisposable {
  store: Store;
  name: string;
  /** Where it came from: `store`, unless it was built. */
  location: Store;
  /** Among all that are there. */
  highestBackup(members: Peer[]): Promise<SnapshotRecord | undefined>;
  /** Why `--latest` may not be the one that is wanted. */
  doubt?: string;
  /** For a moment that was built: what stands for its record, and the flags that give the same moment anywhere. */
  builtRecord?: SnapshotRecord;
  words?: string[];
  guessedLeases?: GuessedLeases;
}

/** The snapshot to restore: the one that is named, or one that is built for `--from` and lasts until it is disposed. */
export async function chooseBackup(
  context: Context,
  written: string | undefined,
  flags: SourceValues & { latest?: string },
): Promise<ChosenBackup> {
  await using held = new AsyncDisposableStack();
  const keeping = (backup: Omit<ChosenBackup, keyof AsyncDisposable | "highestBackup">): ChosenBackup => {
    const kept = held.move();
    return {
      ...backup,
      highestBackup: (members) => highestBackupIn(backup.location, members),
      [Symbol.asyncDispose]: () => kept.disposeAsync(),
    };
  };
  if (flags.from === undefined) {
    if ((flags.at ?? flags.revision ?? flags.chain) !== undefined) {
      throw new QuorateError("usage", "--at, --revision and --chain need --from LOCATION");
    }
    const { store, name, doubt } = held.use(await chooseSnapshot(context, written, flags));
    return keeping({ store, name, doubt, location: store });
  }
  if ((written ?? flags.latest) !== undefined) {
    throw new QuorateError("usage", "--from takes the place of a snapshot; give only one");
  }
  await using past = (await openPast(context, { ...flags, forRestore: true }))!;
  const folder = tempDir(context, flags);
  await sweepScratch(folder, "build");
  const built = held.use(await Scratch.create(folder, "build", true, past.options));
  const { sha256, guessedLeases } = await buildSnapshot(past, built);
  const { revision, timeMs, replay, members, base: { snapshot: { record } } } = past;
  const from = parseLocation(flags.from);
  const createdAt = new Date(timeMs).toISOString();
  // Users and roles can change while the revision stays.
  const moment = past.users?.pinnedByRevision === false
    ? ["--at", new Date(flags.at!).toISOString()]
    : ["--revision", String(revision)];
  return keeping({
    store: await FolderStore.open(folder, false),
    name: basename(built.path),
    location: held.use(await openLocation(context, from, flags)),
    builtRecord: record &&
      {
        ...record,
        revision,
        sha256,
        size: built.size,
        compressed: false,
        createdAt,
        members: members ?? record.members,
      },
    words: [
      ...["--from", "folder" in from ? resolve(from.folder) : flags.from, ...moment],
      ...replay ? ["--chain", replay.chain.id] : [],
      ...flags.allowOldUsers ? ["--allow-old-users"] : [],
    ],
    guessedLeases,
  });
}
