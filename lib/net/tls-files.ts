import { createPublicKey, type KeyObject } from "node:crypto";
import tls from "node:tls";
import { messageOf, QuorateError } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import { MAX_INPUT_BYTES, readInputText } from "../sys/files.ts";
import { type Logger, type OnceLogger, sayingOnce } from "../sys/log.ts";
import { parseCertificates, parsePrivateKey } from "./pem.ts";

export interface TlsPaths {
  cacert?: string;
  cert?: string;
  key?: string;
}

/** Checked PEM text. With no `ca`, the system's roots are trusted. */
export interface TlsMaterial {
  ca?: string;
  cert?: string;
  key?: string;
}

/** With no CA given: the machine's own, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`, beside the public ones. */
export function trustedRoots(ca: string | undefined): string[] {
  return ca === undefined ? [...new Set([...tls.getCACertificates("system"), ...tls.rootCertificates])] : [ca];
}

export async function loadTlsFiles(paths: TlsPaths): Promise<TlsMaterial> {
  if ((paths.cert === undefined) !== (paths.key === undefined)) {
    throw new QuorateError("usage", "a client certificate needs its key: give both --cert and --key");
  }
  const read = async <T>(path: string, what: string, parse: (text: string, what: string) => T): Promise<T> =>
    parse(await readInputText(path, what), `${what} ${quote(path)}`);
  const ca = paths.cacert === undefined ? undefined : (await read(paths.cacert, "the CA file", parseCertificates)).pem;
  if (paths.cert === undefined || paths.key === undefined) return { ca };
  const cert = await read(paths.cert, "the certificate file", parseCertificates);
  const key = await read(paths.key, "the key file", parsePrivateKey);
  if (spki(cert.parsed[0].publicKey) !== spki(createPublicKey(key.parsed))) {
    throw new QuorateError(
      "usage",
      `the key ${quote(paths.key)} does not match the certificate ${
        quote(paths.cert)
      }; give the pair that was issued together`,
    );
  }
  if ((key.parsed.asymmetricKeyDetails?.modulusLength ?? Infinity) < 2048) {
    throw new QuorateError(
      "usage",
      `${quote(paths.key)} is an RSA key of under 2048 bits, which is not accepted; issue a new pair`,
    );
  }
  return { ca, cert: cert.pem, key: key.pem };
}

function spki(key: KeyObject): string {
  return key.export({ type: "spki", format: "der" }).toString("hex");
}

/** TLS files that may be replaced while we run. New connections use `current`. */
export class TlsFiles {
  constructor(readonly paths: TlsPaths, public current: TlsMaterial) {}

  static async load(paths: TlsPaths): Promise<TlsFiles> {
    return new TlsFiles(paths, await loadTlsFiles(paths));
  }

  /** Says whether they changed. A half-replaced pair throws, and leaves the last good one in use. */
  async reload(): Promise<boolean> {
    const next = await loadTlsFiles(this.paths);
    if (next.ca === this.current.ca && next.cert === this.current.cert && next.key === this.current.key) return false;
    this.current = next;
    return true;
  }
}

/** Reads TLS files again when they have changed on disk, or when told to. */
export class TlsReloader {
  #content?: string;
  readonly #once: OnceLogger;

  constructor(readonly files: TlsFiles, readonly log: Logger) {
    this.#once = sayingOnce(log);
  }

  /** Says whether new files are in use. Connections that are open keep the old ones, and go on working. */
  async check(force: boolean): Promise<boolean> {
    const paths = Object.values(this.files.paths).filter((path) => path !== undefined);
    const stats = await Promise.all(paths.map((path) => Deno.stat(path).catch(() => undefined)));
    // A pipe, as from <(…), can be read only once.
    if (paths.length === 0 || stats.some((stat) => stat && !stat.isFile)) return false;
    // A file's times miss a second write within one tick of their clock, so the content is compared.
    const read = (path: string, index: number): Promise<string> | undefined =>
      stats[index] && stats[index].size <= MAX_INPUT_BYTES ? Deno.readTextFile(path).catch(messageOf) : undefined;
    const content = (await Promise.all(paths.map(read))).join();
    if (content === this.#content && !force) return false;
    this.#content = content;
    try {
      const changed = await this.files.reload();
      this.#once.forget();
      if (changed || force) this.log.info(changed ? "reloaded the TLS files" : "the TLS files have not changed");
      return changed;
    } catch (error) {
      if (force) this.#once.forget();
      this.#once.warn("keeping the last good TLS files", { reason: messageOf(error) });
      return false;
    }
  }
}
