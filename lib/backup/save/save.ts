import { createGzip } from "node:zlib";
import type { Cluster } from "../../cluster/cluster.ts";
import { QuorateError } from "../../core/errors.ts";
import { memberLabel } from "../../core/member.ts";
import { formatSize } from "../../core/units.ts";
import type { Owner } from "../../sys/files.ts";
import { sleep } from "../../sys/time.ts";
import { encrypted } from "../format/age.ts";
import { snapshotStem } from "../format/names.ts";
import { formatRecord, RECORD_VERSION, recordedMember, type SnapshotRecord } from "../format/record.ts";
import { chunksOf } from "../format/source.ts";
import { throughZlib, writeZip } from "../format/zip.ts";
import type { Recorded } from "../series.ts";
import { Scratch, sweepScratch } from "../store/scratch.ts";
import { holds, placeOf, type Store } from "../store/store.ts";
import { cannotWrite, requireRoom, requireWritable, type RoomOptions } from "../store/writable.ts";
import { checkSource } from "../verify.ts";
import { type Choice, type Download, download, type DownloadOptions } from "./download.ts";

const MAX_NAME_TRIES = 30;

export interface SaveOptions extends DownloadOptions, RoomOptions {
  base: string;
  node: string;
  compress: boolean;
  /** age's public keys. */
  encryptTo?: string[];
  /** Where a snapshot waits on its way to S3. */
  tempDir: string;
  /** Who gets the files in a folder, if not we. */
  owner?: Owner;
  /** For a journal's snapshot: the chain's own clock. */
  chainTime?(): number;
}

type Facts = Pick<Download, "startedMs" | "revision" | "sha256"> & {
  size: number;
  encryptedSha256?: string;
  authVersion?: number;
};

/** When this returns, the snapshot has been verified and is durable. When it throws, there is none. */
export async function saveSnapshot(
  cluster: Cluster,
  choice: Choice,
  store: Store,
  options: SaveOptions,
): Promise<Recorded & { uncompared?: boolean }> {
  const { base, node, compress } = options;
  const encrypts = isEncrypting(options);
  const inFolder = store.s3 === undefined;
  const folder = inFolder ? store.location : options.tempDir;
  const room = roomOfSave(choice, !inFolder, options);
  const newScratch = (final: boolean): Promise<Scratch> => Scratch.create(folder, node, inFolder && final, room);
  if (inFolder) await sweepScratch(store.location, node);
  await checkDestination(choice, store, options);

  const got = await download(cluster, choice, () => newScratch(!compress && !encrypts), options);
  await using raw = got.scratch;
  await using sealed = encrypts ? await newScratch(true) : undefined;
  const encryptedSha256 = await sealed?.fill(sealedChunks(got, options));
  for (let tries = 0, timeMs = got.startedMs; tries < MAX_NAME_TRIES; tries++, timeMs = Date.now()) {
    const stem = snapshotStem(base, node, timeMs);
    if (!await holds(store, stem) && !await holds(store, `${stem}.zip`)) {
      await using zip = compress && !encrypts ? await newScratch(true) : undefined;
      if (zip) await pack(got, stem, zip, options);
      const saved = describeSave(got, store, stem, options, {
        ...got,
        size: (sealed ?? zip ?? raw).size,
        encryptedSha256,
      });
      options.signal.throwIfAborted();
      if (await store.publish(saved.name, sealed ?? zip ?? raw, formatRecord(saved.record), options.owner)) {
        logSaved(got, saved.size, options);
        return { ...saved, uncompared: got.uncompared };
      }
    }
    // Names count in seconds.
    await sleep(1000 - Date.now() % 1000, options.signal);
  }
  throw new QuorateError("failed", `every name that was tried in ${store.location} is taken; check this node's clock`);
}

/** Without a quorum, a save is the first step of a recovery. */
export function roomOfSave({ view }: Choice, inTransit: boolean, { usesReserve }: RoomOptions): RoomOptions {
  return { usesReserve: usesReserve || !view.quorum, inTransit };
}

export function isEncrypting({ encryptTo = [] }: Pick<SaveOptions, "encryptTo">): boolean {
  return encryptTo.length > 0;
}

/** With gzip, since a zip file cannot be read as a stream. */
export function sealedChunks(
  { source }: Download,
  { compress, encryptTo, signal }: SaveOptions,
): AsyncIterable<Uint8Array> {
  const plain = chunksOf(source, signal);
  return encrypted(compress ? throughZlib(createGzip({ level: 3, chunkSize: 64 * 1024 }), plain) : plain, encryptTo!);
}

/** What a save would make now, as far as that is known without reading it. */
export async function foreseeSave(choice: Choice, store: Store, options: SaveOptions): Promise<Recorded> {
  await checkDestination(choice, store, options);
  const facts = expectedFacts(choice);
  return describeSave(choice, store, snapshotStem(options.base, options.node, facts.startedMs), options, facts);
}

export function expectedFacts({ donor: { status } }: Choice): Facts {
  return { startedMs: Date.now(), revision: status.header.revision, size: status.dbSizeBytes, sha256: "" };
}

export function logSaved({ revision, donor, uncompared }: Download, size: number, { log }: SaveOptions): void {
  const checked = uncompared ? "whole, but not compared with another member" : "verified";
  log.info(`saved revision ${revision} from ${memberLabel(donor)}: ${formatSize(size)}, ${checked}`);
}

/** Wrong keys or a full disk should show before gigabytes have been read, and in a dry run. */
async function checkDestination(choice: Choice, store: Store, options: SaveOptions): Promise<void> {
  const { base, node, tempDir } = options;
  if (store.s3) await store.readSmall(snapshotStem(`.${base}`, node, 0), 0);
  const nearest = await requireWritable(store.s3 ? tempDir : store.location);
  if (store.s3 && nearest !== tempDir) throw cannotWrite(tempDir, "it does not exist");
  await requireRoom(nearest, choice.donor.status.dbSizeBytes, roomOfSave(choice, store.s3 !== undefined, options));
}

async function pack({ source, startedMs }: Download, name: string, zip: Scratch, options: SaveOptions): Promise<void> {
  async function* chunks(): AsyncGenerator<Uint8Array> {
    let done = 0;
    for await (const chunk of chunksOf(source, options.signal)) {
      options.progress.show(`compressing ${formatSize(done)} of ${formatSize(source.size)}`, done / source.size);
      done += chunk.length;
      yield chunk;
    }
  }
  await writeZip(zip, { name, size: source.size, modified: new Date(startedMs), chunks: chunks() });
  await checkSource(await zip.finish(), options);
}

export function describeSave(
  { view, donor }: Choice,
  store: Pick<Store, "location" | "s3">,
  stem: string,
  { base, node, compress, encryptTo, chainTime }: SaveOptions,
  { startedMs, revision, size, sha256, encryptedSha256, authVersion }: Facts,
): Recorded {
  const name = stem + (isEncrypting({ encryptTo }) ? `${compress ? ".gz" : ""}.age` : compress ? ".zip" : "");
  const record: SnapshotRecord = {
    version: RECORD_VERSION,
    name,
    base,
    node,
    createdAt: new Date(startedMs).toISOString(),
    clusterId: view.clusterId,
    memberId: donor.id,
    etcdVersion: donor.status.version,
    members: view.members.map(recordedMember),
    revision,
    size,
    sha256,
    compressed: compress,
    encryptedSha256,
    encryptedTo: encryptedSha256 === undefined ? undefined : encryptTo,
    place: placeOf(store, name),
    s3Endpoint: store.s3?.endpoint,
    ...chainTime && { chainMs: chainTime(), authVersion },
  };
  return { name, place: record.place, size, createdMs: startedMs, record };
}
