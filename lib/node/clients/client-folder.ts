// A client's files. Its own user may be able to put links there, and root must not follow one to another client's key.
import { join } from "node:path";
import { isKind, QuorateError, systemReason } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { makeParents, type Owner, pinFolder, readWithoutLink, statIfExists, writeAtomic } from "../../sys/files.ts";

/** In the order of writing: a client trusts the next CA before it has a certificate of that. */
const MODES = { "ca.crt": 0o644, "client.key": 0o600, "client.crt": 0o644, "password": 0o600 };

export type ClientFiles = Partial<Record<keyof typeof MODES, string>>;

export class ClientFolder implements Disposable {
  private constructor(
    readonly path: string,
    readonly realPath: string,
    readonly pinned: ReturnType<typeof pinFolder>,
  ) {}

  /** Nothing, if it is not there. */
  static async open(path: string): Promise<ClientFolder | undefined> {
    return await explaining(path, async () => {
      if (!await statIfExists(path)) return undefined;
      const pinned = pinFolder(path);
      return new ClientFolder(path, await Deno.readLink(pinned.path), pinned);
    });
  }

  static async create(path: string): Promise<ClientFolder> {
    await explaining(path, () => Promise.try(() => makeParents(join(path, "ca.crt"))));
    return (await ClientFolder.open(path))!;
  }

  requireRealPath(expected: string): void {
    if (this.realPath === expected) return;
    const remedy = 'if that is right, run its "quorate cert issue" with --force';
    throw new QuorateError("refused", `${quote(this.path)} leads to ${quote(this.realPath)} now; ${remedy}`);
  }

  /** A link counts as a file that holds nothing. */
  read(): Promise<ClientFiles> {
    return explaining(this.path, async () => {
      const files: ClientFiles = {};
      for (const name of Object.keys(MODES) as (keyof ClientFiles)[]) {
        const path = join(this.pinned.path, name);
        if (!await statIfExists(path)) continue;
        files[name] = await readWithoutLink(path).catch((error) =>
          isKind(error, "refused") ? "" : Promise.reject(error)
        );
      }
      return files;
    });
  }

  /** Without an `owner`, a file keeps its own, and a new one gets the key's. Says whether anything differs. */
  write(wanted: ClientFiles, owner: Owner | undefined, dryRun: boolean): Promise<boolean> {
    return explaining(this.path, async () => {
      const present = await this.read();
      const infoOf = (name: string): Promise<Deno.FileInfo | undefined> =>
        Deno.lstat(join(this.pinned.path, name)).catch(() => undefined);
      let changed = false;
      for (const [name, mode] of Object.entries(MODES) as [keyof ClientFiles, number][]) {
        const [text, info] = [wanted[name], await infoOf(name)];
        const owned = !owner || (info?.uid === owner.uid && info?.gid === owner.gid);
        if (text === undefined || (owned && present[name] === text)) continue;
        changed = true;
        if (dryRun) continue;
        await writeAtomic(join(this.pinned.path, name), text, {
          mode,
          owner: owner ?? info ?? await infoOf("client.key"),
        });
      }
      return changed;
    });
  }

  [Symbol.dispose](): void {
    this.pinned[Symbol.dispose]();
  }
}

async function explaining<T>(path: string, work: () => Promise<T>): Promise<T> {
  try {
    return await work();
  } catch (cause) {
    if (cause instanceof QuorateError) throw cause;
    throw new QuorateError("failed", `cannot write to ${quote(path)}: ${systemReason(cause)}`, { cause });
  }
}
