import { messageOf } from "../core/errors.ts";
import type { Logger } from "./log.ts";
import type { TlsFiles } from "./tls-files.ts";

/** Reads TLS files again when they have changed on disk, or when told to. */
export class TlsReloader {
  #stamp?: string;
  #complaint?: string;

  constructor(readonly files: TlsFiles, readonly log: Logger) {}

  /** Says whether new files are in use. Connections that are open keep the old ones, and go on working. */
  async check(force: boolean): Promise<boolean> {
    const paths = Object.values(this.files.paths).filter((path) => path !== undefined);
    const stats = await Promise.all(paths.map((path) => Deno.stat(path).catch(() => undefined)));
    // A pipe, as from <(…), can be read only once.
    if (paths.length === 0 || stats.some((stat) => stat && !stat.isFile)) return false;
    const stamp = stats.map((stat) => `${stat?.ino} ${stat?.size} ${stat?.ctime?.getTime()}`).join();
    if (stamp === this.#stamp && !force) return false;
    this.#stamp = stamp;
    try {
      const changed = await this.files.reload();
      this.#complaint = undefined;
      if (changed || force) this.log.info(changed ? "reloaded the TLS files" : "the TLS files have not changed");
      return changed;
    } catch (error) {
      const reason = messageOf(error);
      if (force || reason !== this.#complaint) this.log.warn("keeping the last good TLS files", { reason });
      this.#complaint = reason;
      return false;
    }
  }
}
