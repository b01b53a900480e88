import { Buffer } from "node:buffer";
import { closeSync, fchmodSync, openSync } from "node:fs";
import { access, constants, lchown, open } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { QuorateError, systemReason } from "../core/errors.ts";
import { decodeText, quote } from "../core/text.ts";
import { formatSize } from "../core/units.ts";

export const MAX_INPUT_BYTES = 1_000_000;

/** Reads a file that the operator named; pipes work too. `what` names it in errors: "the CA file". */
export async function readInput(path: string, what: string, maxBytes: number = MAX_INPUT_BYTES): Promise<Buffer> {
  if (/\n|-----BEGIN/.test(path)) {
    throw new QuorateError("usage", `the content of ${what} was given in place of its path`);
  }
  try {
    using file = await Deno.open(path);
    const bytes = await readWithin(file, maxBytes);
    if (bytes) return bytes;
  } catch (cause) {
    const remedy = cause instanceof Deno.errors.PermissionDenied ? "run as a user who may read it" : "check the path";
    throw new QuorateError("usage", `cannot read ${what} ${quote(path)}: ${systemReason(cause)}; ${remedy}`, { cause });
  }
  throw new QuorateError("usage", `${what} ${quote(path)} is over the limit of ${formatSize(maxBytes)}`);
}

/** All that there is to read, or nothing if that is over the limit. */
export async function readWithin(source: Pick<Deno.FsFile, "read">, maxBytes: number): Promise<Buffer | undefined> {
  const buffer = new Uint8Array(64 * 1024);
  const chunks: Uint8Array[] = [];
  for (let size = 0; size <= maxBytes;) {
    const count = await source.read(buffer);
    if (count === null) return Buffer.concat(chunks);
    chunks.push(buffer.slice(0, count));
    size += count;
  }
}

export async function readInputText(path: string, what: string, maxBytes?: number): Promise<string> {
  return decodeText(await readInput(path, what, maxBytes));
}

/** For root. A link that a folder's owner has made must not lead it to a file that only root may read. */
export async function readWithoutLink(path: string): Promise<string> {
  const unfit = new QuorateError(
    "refused",
    `${quote(path)} is a link, or no ordinary small file; put the file itself there`,
  );
  const file = await open(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK)
    .catch((error) => Promise.reject(error.code === "ELOOP" || /symbolic links/.test(error.message) ? unfit : error));
  try {
    const info = await file.stat();
    if (!info.isFile() || info.size > MAX_INPUT_BYTES) throw unfit;
    return decodeText(await file.readFile());
  } finally {
    await file.close();
  }
}

/** Errors never show the content. */
export async function readSecretText(path: string, what: string): Promise<string> {
  // A path into a folder that exists is no secret that was typed in its place.
  const known = /.\//.test(path) ? dirname(path) : path;
  if (!await statIfExists(known).catch((error) => error instanceof Deno.errors.PermissionDenied)) {
    const why = "it is not shown, since it may be the secret itself";
    throw new QuorateError("usage", `cannot read ${what}: there is no file at the path that was given (${why})`);
  }
  return await readInputText(path, what, 64_000);
}

/** A password or token: one line, without the space around it. */
export async function readSecret(path: string, what: string): Promise<string> {
  const secret = (await readSecretText(path, what)).trim();
  if (secret === "") throw new QuorateError("usage", `${what} ${quote(path)} is empty`);
  if (secret.includes("\n")) throw new QuorateError("usage", `${what} ${quote(path)} must hold one line only`);
  return secret;
}

export async function statIfExists(path: string): Promise<Deno.FileInfo | undefined> {
  try {
    return await Deno.stat(path);
  } catch (error) {
    if (error instanceof Deno.errors.NotFound || error instanceof Deno.errors.NotADirectory) return undefined;
    throw error;
  }
}

/** The runtime judges by the mode alone, which does not bind root. */
export async function mayWrite(path: string): Promise<boolean> {
  return Deno.uid() === 0 || await access(path, constants.W_OK).then(() => true, () => false);
}

/** Open to all whatever the umask, since what goes into them may be another user's. */
export function makeParents(path: string): void {
  const umask = Deno.umask(0o022);
  try {
    Deno.mkdirSync(dirname(path), { recursive: true });
  } finally {
    Deno.umask(umask);
  }
}

export async function writeAll(sink: { write(bytes: Uint8Array): Promise<number> }, bytes: Uint8Array): Promise<void> {
  for (let sent = 0; sent < bytes.length;) sent += await sink.write(sent === 0 ? bytes : bytes.subarray(sent));
}

export type Owner = Pick<Deno.FileInfo, "uid" | "gid">;

/** Readers, and a machine that loses power, see the old content or the new, never a mix. Default mode: 0o600. */
export async function writeAtomic(
  path: string,
  content: Uint8Array | string,
  { mode, owner }: { mode?: number; owner?: Owner } = {},
): Promise<void> {
  const temporary = join(dirname(path), `.${basename(path).slice(0, 200)}.${crypto.randomUUID().slice(0, 8)}.tmp`);
  try {
    using file = await Deno.open(temporary, { write: true, createNew: true, mode: 0o600 });
    await writeAll(file, typeof content === "string" ? new TextEncoder().encode(content) : content);
    if (owner) await lchown(temporary, owner.uid!, owner.gid!);
    if (mode !== undefined) await chmodWithoutLink(temporary, mode);
    await file.sync();
    await Deno.rename(temporary, path);
  } catch (error) {
    await Deno.remove(temporary).catch(() => {});
    throw error;
  }
  await syncFolder(dirname(path));
}

/** The folder's owner may have put a link in the file's place. */
async function chmodWithoutLink(path: string, mode: number): Promise<void> {
  const file = await open(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
  await Promise.try(() => fchmodSync(file.fd, mode)).finally(() => file.close());
}

/** A path that leads to this folder, whatever is renamed or linked meanwhile. */
export function pinFolder(path: string): { path: string } & Disposable {
  const fd = openSync(path, constants.O_RDONLY | constants.O_DIRECTORY);
  return { path: `/proc/self/fd/${fd}`, [Symbol.dispose]: () => closeSync(fd) };
}

/** Makes a rename durable. */
export async function syncFolder(path: string): Promise<void> {
  using folder = await Deno.open(path);
  await folder.sync();
}
