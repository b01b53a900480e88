import { Buffer } from "node:buffer";
import { messageOf, QuorateError } from "../../core/errors.ts";
import { formatSize } from "../../core/units.ts";
import type { Reporting } from "../../sys/log.ts";
import { scope } from "../../sys/time.ts";
import { recordName } from "../format/names.ts";
import { chunksOf, fileSource, readRange, type Source } from "../format/source.ts";
import { S3Client, S3Error, type S3Reply, type S3Request } from "./s3-client.ts";
import type { S3Settings } from "./s3-settings.ts";
import { escapeXml, parseListing, xmlText } from "./s3-xml.ts";
import type { Scratch } from "./scratch.ts";
import { holds, MAX_LISTED_FILES, placeOf, type Store, type StoredFile, tooManyFiles } from "./store.ts";

// S3's own limits: no smaller part, and no more of them.
const PART_BYTES = 5 * 1024 * 1024;
const MAX_PARTS = 10_000;
const MAX_PAGES = 10_000;
const COMPLETE_PATIENCE_MS = 300_000;
const CLEAN_UP_MS = 5000;

export class S3Store implements Store {
  readonly location: string;
  readonly s3: NonNullable<Store["s3"]>;
  readonly #client: S3Client;
  readonly #keyPrefix: string;

  constructor(settings: S3Settings, prefix: string, readonly reporting: Reporting) {
    const { endpoint, region, bucket, caFile } = settings;
    this.s3 = { endpoint, region, bucket, prefix, caFile };
    this.location = `s3://${bucket}${prefix && `/${prefix}`}`;
    this.#keyPrefix = prefix && `${prefix}/`;
    this.#client = new S3Client(settings, reporting.log);
  }

  async list(only?: (name: string) => boolean): Promise<StoredFile[]> {
    const files: StoredFile[] = [];
    const within = { prefix: this.#keyPrefix, delimiter: "/" };
    let query: Record<string, string> = { "list-type": "2", ...within };
    for (let pages = 0; pages < MAX_PAGES && (only || files.length <= MAX_LISTED_FILES); pages++) {
      const { objects, next } = parseListing((await this.#send({ method: "GET", query })).body.toString());
      for (const { key, ...facts } of objects) {
        const name = key.slice(this.#keyPrefix.length);
        const direct = key.startsWith(this.#keyPrefix) && name !== "" && !name.includes("/");
        if (direct && (!only || only(name))) files.push({ name, ...facts });
      }
      if (next === undefined) return files;
      if (Object.entries(next).every(([name, value]) => query[name] === value)) {
        throw new QuorateError("failed", `S3 gives the same page of ${this.location} again; check --s3-endpoint`);
      }
      query = { ...!next.marker && { "list-type": "2" }, ...within, ...next };
    }
    throw tooManyFiles(this.location);
  }

  async open(name: string): Promise<(Source & Disposable) | undefined> {
    const key = this.#keyPrefix + name;
    const found = await this.#send({ method: "HEAD", key }).catch(unlessMissing);
    return found && {
      size: Number(found.headers.get("content-length")),
      modifiedMs: Date.parse(found.headers.get("last-modified") ?? "") || 0,
      chunkBytes: 2 * PART_BYTES,
      readInto: async (into, offset) => {
        const range = `bytes=${offset}-${offset + into.length - 1}`;
        await this.#send({ method: "GET", key, into, headers: { range } });
      },
      [Symbol.dispose]: () => {},
    };
  }

  async readSmall(name: string, maxBytes: number): Promise<Uint8Array | undefined> {
    const found = await this.#send({ method: "GET", key: this.#keyPrefix + name }).catch(unlessMissing);
    return found?.body.subarray(0, maxBytes);
  }

  async publish(name: string, snapshot: Scratch, record: string): Promise<boolean> {
    if (!await this.#claim(recordName(name), Buffer.from(record))) return false;
    await this.put(name, snapshot);
    return true;
  }

  within(name: string): Promise<Store> {
    return Promise.resolve(new S3Store(this.#client.settings, this.#keyPrefix + name, this.reporting));
  }

  async put(name: string, snapshot: Scratch): Promise<void> {
    const key = this.#keyPrefix + name;
    const headers = { "content-type": name.endsWith(".zip") ? "application/zip" : "application/octet-stream" };
    let uploadId: string | undefined;
    try {
      const source = await fileSource(snapshot.file);
      if (source.size <= PART_BYTES) {
        await this.#send({ method: "PUT", key, headers, body: await readRange(source, 0, source.size) });
      } else {
        const query = { uploads: "" };
        const started = await this.#send({ method: "POST", key, headers, query, body: Buffer.alloc(0) });
        uploadId = xmlText(started.body.toString(), "UploadId");
        if (!uploadId) throw new QuorateError("failed", "S3 did not start the upload; check --s3-endpoint");
        await this.#uploadParts(name, uploadId, source);
      }
      using stored = await this.open(name);
      if (stored?.size === source.size) return;
      throw new QuorateError("failed", `S3 accepted ${placeOf(this, name)}, but does not hold all of it`);
    } catch (error) {
      await this.#undo(name, uploadId);
      throw error;
    }
  }

  async remove(name: string): Promise<void> {
    await this.#send({ method: "DELETE", key: this.#keyPrefix + name }).catch(unlessMissing);
  }

  async #claim(name: string, body: Buffer): Promise<boolean> {
    const put: S3Request = { method: "PUT", key: this.#keyPrefix + name, body };
    try {
      await this.#send({ ...put, headers: { "if-none-match": "*" } });
    } catch (error) {
      if (!(error instanceof S3Error) || ![400, 412, 501].includes(error.status)) throw error;
      // What is there may be our own first try, whose reply was lost. Other servers have no conditional writes.
      const present = await this.readSmall(name, body.length + 1);
      if (present) return body.equals(present);
      await this.#send(put);
    }
    return true;
  }

  async #uploadParts(name: string, uploadId: string, source: Source): Promise<void> {
    const key = this.#keyPrefix + name;
    const chunkBytes = Math.max(PART_BYTES, Math.ceil(source.size / MAX_PARTS));
    const parts: string[] = [];
    for await (const body of chunksOf({ ...source, chunkBytes }, this.reporting.signal)) {
      const sent = parts.length * chunkBytes;
      this.reporting.progress.show(`uploading ${formatSize(sent)} of ${formatSize(source.size)}`, sent / source.size);
      const partNumber = String(parts.length + 1);
      const { headers } = await this.#send({ method: "PUT", key, query: { partNumber, uploadId }, body });
      parts.push(
        `<Part><PartNumber>${partNumber}</PartNumber><ETag>${escapeXml(headers.get("etag") ?? "")}</ETag></Part>`,
      );
    }
    const body = Buffer.from(`<CompleteMultipartUpload>${parts.join("")}</CompleteMultipartUpload>`);
    try {
      await this.#send({ method: "POST", key, query: { uploadId }, body, patienceMs: COMPLETE_PATIENCE_MS });
    } catch (error) {
      // A first try may have completed it, and lost its reply.
      if (!(error instanceof S3Error && error.code === "NoSuchUpload" && await holds(this, name))) throw error;
    }
  }

  /** It has a deadline of its own, because the command's may be what ended the upload. */
  async #undo(name: string, uploadId: string | undefined): Promise<void> {
    using wait = scope(undefined, CLEAN_UP_MS, () => new Error("S3 does not answer"));
    const remove = (file: string, query?: Record<string, string>): Promise<unknown> =>
      this.#client.send({ method: "DELETE", key: this.#keyPrefix + file, query }, wait.signal).catch(unlessMissing);
    const warn = (error: unknown): void =>
      this.reporting.log.warn(
        `could not clear up after the failed upload of ${placeOf(this, name)}: ${messageOf(error)}`,
      );
    // A policy may forbid the abort and allow the rest.
    if (uploadId) await remove(name, { uploadId }).catch(warn);
    await remove(name).then(() => remove(recordName(name))).catch(warn);
  }

  #send(request: S3Request): Promise<S3Reply> {
    return this.#client.send(request, this.reporting.signal);
  }

  [Symbol.dispose](): void {
    this.#client[Symbol.dispose]();
  }
}

function unlessMissing(error: unknown): undefined {
  if (error instanceof S3Error && error.status === 404 && error.code !== "NoSuchBucket") return undefined;
  throw error;
}
