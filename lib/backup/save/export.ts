// One snapshot as etcdctl saves it: under the operator's own name, with no record, retention or catalog.
import { basename, dirname, join } from "node:path";
import type { Cluster } from "../../cluster/cluster.ts";
import { QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { statIfExists } from "../../sys/files.ts";
import { hasBoltMagic } from "../format/bolt.ts";
import { endsInChecksum } from "../format/checksum.ts";
import { recordName } from "../format/names.ts";
import { readHead } from "../format/packing.ts";
import { chunksOf, fileSource } from "../format/source.ts";
import type { Recorded } from "../series.ts";
import { Scratch, sweepScratch } from "../store/scratch.ts";
import { cannotWrite, requireRoom, requireWritable } from "../store/writable.ts";
import { type BackupOptions, beginBackup } from "./backup.ts";
import { download } from "./download.ts";
import { describeSave, expectedFacts, isEncrypting, logSaved, roomOfSave, sealedChunks } from "./save.ts";

/** An absolute path, or whoever takes the bytes. They are given out only once all of them have been verified. */
export type ExportTarget = string | ((bytes: Uint8Array) => Promise<void>);

export async function exportSnapshot(
  cluster: Cluster,
  target: ExportTarget,
  options: BackupOptions,
): Promise<{ saved: Recorded; stale: boolean }> {
  const { node, signal } = options;
  const toFile = typeof target === "string";
  const [folder, name] = toFile ? [dirname(target), basename(target)] : [options.tempDir, "-"];
  if (await requireWritable(folder) !== folder) throw cannotWrite(folder, "it does not exist");
  if (toFile) await requireReplaceable(target);
  const choice = await beginBackup(cluster, options);
  const room = roomOfSave(choice, !toFile, options);
  await requireRoom(folder, choice.donor.status.dbSizeBytes, room);
  const [where, asNamed] = [{ location: folder }, { ...options, encryptTo: [] }];
  if (options.dryRun) {
    return { saved: describeSave(choice, where, name, asNamed, expectedFacts(choice)), stale: !choice.view.quorum };
  }

  await sweepScratch(folder, node);
  const encrypts = isEncrypting(options);
  const got = await download(
    cluster,
    choice,
    () => Scratch.create(folder, node, toFile && !encrypts, room),
    options,
  );
  await using raw = got.scratch;
  await using sealed = encrypts ? await Scratch.create(folder, node, toFile, room) : undefined;
  await sealed?.fill(sealedChunks(got, options));
  const scratch = sealed ?? raw;
  signal.throwIfAborted();
  if (toFile) await scratch.moveTo(target);
  else for await (const chunk of chunksOf(await fileSource(scratch.file), signal)) await target(chunk);
  logSaved(got, scratch.size, options);
  return { saved: describeSave(got, where, name, asNamed, { ...got, size: scratch.size }), stale: !got.view.quorum };
}

/** A slip of the hand must not replace etcd's live database, or anything else that is no snapshot. */
export async function requireReplaceable(path: string): Promise<void> {
  const refusal = (why: string): QuorateError => new QuorateError("refused", `${quote(path)} ${why}`);
  if (await statIfExists(join(dirname(path), recordName(basename(path))))) {
    throw refusal("has a record, which would no longer fit it; choose another name");
  }
  const info = await Deno.lstat(path).catch(() => undefined);
  if (!info) return;
  if (!info.isFile) {
    throw refusal('is not a regular file; for a folder leave out --output, and for a pipe give "--output -"');
  }
  using file = await Deno.open(path);
  if (info.size === 0 || (endsInChecksum(info.size) && hasBoltMagic(await readHead(await fileSource(file))))) return;
  throw refusal("exists and is not a snapshot, so it is not replaced; choose another name");
}
