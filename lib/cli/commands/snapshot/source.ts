import { basename, resolve } from "node:path";
import type { SnapshotRecord } from "../../../backup/format/record.ts";
import { Past } from "../../../backup/past.ts";
import { buildSnapshot } from "../../../backup/restore/build.ts";
import { FolderStore } from "../../../backup/store/folder-store.ts";
import { parseLocation } from "../../../backup/store/location.ts";
import { Scratch, sweepScratch } from "../../../backup/store/scratch.ts";
import type { Store } from "../../../backup/store/store.ts";
import { QuorateError } from "../../../core/errors.ts";
import type { Context } from "../../context.ts";
import type { Values } from "../../flags.ts";
import { tempDir } from "./flags.ts";
import { chooseSnapshot, openLocation } from "./shared.ts";
import type { sourceFlags } from "./source-flags.ts";

type SourceValues = Partial<Values<typeof sourceFlags>>;

/** Nothing, unless `--snapshot` or `--from` is given. */
export async function openPast(context: Context, flags: SourceValues & { whole?: boolean }): Promise<Past | undefined> {
  const { snapshot, from, at, revision, chain } = flags;
  if (snapshot !== undefined && from !== undefined) {
    throw new QuorateError("usage", "give --snapshot or --from, not both");
  }
  if (at !== undefined && revision !== undefined) throw new QuorateError("usage", "give --at or --revision, not both");
  if (from === undefined && (at ?? chain) !== undefined) {
    throw new QuorateError("usage", "--at and --chain need --from LOCATION");
  }
  const options = {
    ...flags,
    ...context.reporting,
    clusterId: context.globals.clusterId,
    tempDir: tempDir(context, flags),
  };
  if (snapshot !== undefined) {
    using chosen = await chooseSnapshot(context, snapshot, flags);
    return await Past.inSnapshot(chosen.store, chosen.name, options);
  }
  if (from === undefined) return undefined;
  using store = await openLocation(context, parseLocation(from), flags);
  return await Past.inLocation(store, options);
}

export interface ChosenBackup extends AsyncDisposable {
  store: Store;
  name: string;
  /** Why `--latest` may not be the one that is wanted. */
  doubt?: string;
  /** For a moment that was built: what stands for its record, and the flags that give the same moment anywhere. */
  builtRecord?: SnapshotRecord;
  words?: string[];
}

/** The snapshot to restore: the one that is named, or one that is built for `--from` and lasts until it is disposed. */
export async function chooseBackup(
  context: Context,
  written: string | undefined,
  flags: SourceValues & { latest?: string },
): Promise<ChosenBackup> {
  await using held = new AsyncDisposableStack();
  const keeping = (backup: Omit<ChosenBackup, keyof AsyncDisposable>): ChosenBackup => {
    const kept = held.move();
    return { ...backup, [Symbol.asyncDispose]: () => kept.disposeAsync() };
  };
  if (flags.from === undefined) {
    if ((flags.at ?? flags.revision ?? flags.chain) !== undefined) {
      throw new QuorateError("usage", "--at, --revision and --chain need --from LOCATION");
    }
    const { store, name, doubt } = held.use(await chooseSnapshot(context, written, flags));
    return keeping({ store, name, doubt });
  }
  if ((written ?? flags.latest) !== undefined) {
    throw new QuorateError("usage", "--from takes the place of a snapshot; give only one");
  }
  await using past = (await openPast(context, flags))!;
  const folder = tempDir(context, flags);
  await sweepScratch(folder, "build");
  const built = held.use(await Scratch.create(folder, "build", true));
  const sha256 = await buildSnapshot(past, built);
  const { revision, timeMs, journal, base: { snapshot: { record } } } = past;
  const store = await FolderStore.open(folder, false);
  const from = parseLocation(flags.from);
  return keeping({
    store,
    name: basename(built.path),
    builtRecord: record &&
      { ...record, revision, sha256, size: built.size, compressed: false, createdAt: new Date(timeMs).toISOString() },
    words: [
      ...["--from", "folder" in from ? resolve(from.folder) : flags.from, "--revision", String(revision)],
      ...journal ? ["--chain", journal.chain] : [],
    ],
  });
}
