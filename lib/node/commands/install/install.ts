// `etcd install`.
import { createHash } from "node:crypto";
import { basename, dirname, join } from "node:path";
import { isKind, messageOf, QuorateError, systemReason } from "../../../core/errors.ts";
import { decodeText, printable, quote } from "../../../core/text.ts";
import { formatSize } from "../../../core/units.ts";
import type { Environment } from "../../../discovery/choose.ts";
import { isOursAlone, releaseFolder } from "../../../etcd/installed.ts";
import { makeParents, statIfExists, syncFolder, writeAll } from "../../../sys/files.ts";
import { awaitLock } from "../../../sys/lock.ts";
import type { Reporting } from "../../../sys/log.ts";
import { etcdVersionOf } from "../../process/program.ts";
import { isOpenToOthers, readPlace, type ReleaseSource, releaseSource } from "./source.ts";

const MAX_BYTES = { archive: 500e6, sums: 1e6 };
const PROGRAMS = /^(\.\/)?([\w.+-]+\/)?(etcd|etcdctl|etcdutl)$/;
const AS_OURSELVES = { owner: () => Promise.resolve(undefined) };

export interface InstallOptions extends Reporting {
  from?: string;
  sha256?: string;
  dir: string;
  env: Environment;
  dryRun: boolean;
}

export function parseRelease(text: string): string {
  const version = /^v?(\d{1,3}\.\d{1,3}\.\d{1,4})$/.exec(text.trim())?.[1];
  if (version !== undefined) return version;
  throw new QuorateError("usage", `${quote(text)} is not a release of etcd; write all of it, like 3.6.17`);
}

export function parseSha256(text: string): string {
  if (/^[\da-f]{64}$/i.test(text.trim())) return text.trim().toLowerCase();
  throw new QuorateError("usage", `${quote(text)} is not a SHA-256, which has 64 hex digits`);
}

/** Nothing of the archive runs before its sum is checked. One rename puts the release in place. */
export async function installEtcd(
  version: string,
  options: InstallOptions,
): Promise<{ changed: boolean; path: string }> {
  const folder = releaseFolder(version, options.dir);
  const [path, work] = [join(folder, "etcd"), join(options.dir, ".unpacking")];
  const source = await releaseSource(version, options.from);
  if (await isInstalled(folder, version)) {
    options.log.info(`etcd ${version} is installed already, so no archive is read or checked`);
    return { changed: false, path };
  }
  if (options.dryRun) {
    if (!URL.canParse(source.archive)) await readPlace(source.archive, options, (bytes) => bytes.cancel());
    options.log.info(`would take it from ${quote(source.archive.split("?")[0])}`);
    return { changed: true, path };
  }
  const sha256 = options.sha256 ?? await publishedSum(source, options);
  try {
    makeParents(folder);
    if (!await isOursAlone(await Deno.realPath(options.dir))) throw sharedFolder(options.dir);
    using _lock = await awaitLock(await Deno.open(options.dir), "another install on this machine", options);
    if (await isInstalled(folder, version)) return { changed: false, path };
    const clear = (): Promise<void> => Deno.remove(work, { recursive: true }).catch(() => {});
    await clear();
    await using _cleared = { [Symbol.asyncDispose]: clear };
    await Deno.mkdir(work, { mode: 0o700 });
    const archive = join(work, "archive");
    await fetchChecked(source, sha256, archive, options);
    await unpack(archive, work, options);
    await Deno.remove(archive);
    const found = await etcdVersionOf(join(work, "etcd"), AS_OURSELVES).catch((error) => {
      throw new QuorateError(
        "usage",
        `the archive's etcd ${
          messageOf(error).replace(/^"[^"]*" |; check --etcd$/g, "")
        }; check that it is for this machine`,
      );
    });
    if (found !== version) throw new QuorateError("usage", `the archive holds etcd ${found}, and not ${version}`);
    await Deno.chmod(work, 0o755);
    await syncFolder(work);
    await Deno.rename(work, folder);
    await syncFolder(dirname(folder));
  } catch (cause) {
    options.signal.throwIfAborted();
    if (cause instanceof QuorateError) throw cause;
    const remedy = cause instanceof Deno.errors.PermissionDenied ? "; run as root, or give --dir" : "";
    throw new QuorateError("failed", `cannot install into ${quote(options.dir)}: ${systemReason(cause)}${remedy}`, {
      cause,
    });
  }
  return { changed: true, path };
}

function sharedFolder(path: string): QuorateError {
  const remedy = "give a --dir that only you and root can write to";
  return new QuorateError("refused", `another user could choose the program in ${quote(path)}; ${remedy}`);
}

async function isInstalled(folder: string, version: string): Promise<boolean> {
  if (!await statIfExists(folder)) return false;
  const program = await Deno.realPath(join(folder, "etcd")).catch(() => folder);
  if (!await isOursAlone(await Deno.realPath(folder)) || !await isOursAlone(program)) throw sharedFolder(folder);
  if (await etcdVersionOf(join(folder, "etcd"), AS_OURSELVES).catch(() => undefined) === version) return true;
  throw new QuorateError(
    "refused",
    `${quote(folder)} holds no etcd ${version} that runs; move it away, and run this again`,
  );
}

async function publishedSum({ archive, sums, names }: ReleaseSource, options: InstallOptions): Promise<string> {
  const lacking = (why: string): QuorateError =>
    new QuorateError("usage", `${why}; give --sha256, from the SHA256SUMS of etcd's release`);
  const unsafe = lacking("a sum that comes over plain HTTP proves nothing");
  if (isOpenToOthers(sums)) throw unsafe;
  const text = await readPlace(sums, options, async (bytes, from) => {
    if (isOpenToOthers(from)) throw unsafe;
    return decodeText(
      await new Blob(await Array.fromAsync(bounded(bytes, MAX_BYTES.sums, "SHA256SUMS")) as BlobPart[]).bytes(),
    );
  }).catch(async (error) => {
    if (!isKind(error, "not-found")) throw error;
    // A mistyped version or path is the likelier cause.
    await readPlace(archive, options, (bytes) => bytes.cancel());
    throw lacking("there is no SHA256SUMS beside the tarball");
  });
  const listed = [...text.matchAll(/^\s*([\da-f]{64})\s+\*?(.+?)\s*$/gim)];
  const sum = names.map((name) => listed.find(([, , file]) => basename(file) === name)).find(Boolean)?.[1];
  if (sum === undefined) throw lacking(`the SHA256SUMS beside the tarball does not list ${quote(names[0])}`);
  return sum.toLowerCase();
}

async function* bounded(bytes: ReadableStream<Uint8Array>, maxBytes: number, what: string): AsyncGenerator<Uint8Array> {
  let size = 0;
  for await (const chunk of bytes) {
    if ((size += chunk.length) > maxBytes) {
      throw new QuorateError("usage", `${what} is over the limit of ${formatSize(maxBytes)}`);
    }
    yield chunk;
  }
}

async function fetchChecked(
  { archive }: ReleaseSource,
  sha256: string,
  path: string,
  options: InstallOptions,
): Promise<void> {
  if (!archive.startsWith("/")) options.log.info(`downloading ${printable(archive.split("?")[0])}`);
  using file = await Deno.open(path, { write: true, createNew: true });
  const hash = createHash("sha256");
  await readPlace(archive, options, async (bytes) => {
    for await (const chunk of bounded(bytes, MAX_BYTES.archive, "the tarball")) {
      hash.update(chunk);
      await writeAll(file, chunk);
    }
  });
  const found = hash.digest("hex");
  if (found !== sha256) {
    throw new QuorateError("refused", `the tarball's SHA-256 is ${found}, and not ${sha256}; nothing is installed`);
  }
}

/** tar only prints each program, so the archive decides no path, owner or mode. */
async function unpack(archive: string, folder: string, { env, signal }: InstallOptions): Promise<void> {
  const tar = (...args: string[]): Deno.Command =>
    new Deno.Command("tar", {
      args: ["-z", "-f", archive, ...args],
      clearEnv: true,
      env: { PATH: env.PATH ?? "/usr/bin:/bin" },
      stdin: "null",
      stdout: "piped",
      stderr: "null",
      signal,
    });
  const listing = await Promise.try(() => tar("-t").output()).catch((cause) => {
    throw new QuorateError("failed", `cannot run tar: ${systemReason(cause)}`, { cause });
  });
  const members = new Map(
    new TextDecoder().decode(listing.stdout).split("\n").filter((name) => PROGRAMS.test(name)).map((
      name,
    ) => [basename(name), name]),
  );
  if (!listing.success || !members.has("etcd")) {
    throw new QuorateError("usage", "that is no .tar.gz with an etcd in it, or gzip is missing");
  }
  for (const [name, member] of members) {
    using file = await Deno.open(join(folder, name), { write: true, createNew: true });
    await using child = tar("-xO", "--", member).spawn();
    for await (const chunk of bounded(child.stdout, MAX_BYTES.archive, name)) await writeAll(file, chunk);
    if (!(await child.status).success) throw new QuorateError("usage", `the tarball's ${name} cannot be unpacked`);
    await Deno.chmod(join(folder, name), 0o755);
    await file.sync();
  }
}
