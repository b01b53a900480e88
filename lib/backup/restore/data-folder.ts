import { dirname, join } from "node:path";
import { QuorateError } from "../../core/errors.ts";
import { field, RecordFormat } from "../../core/record.ts";
import { quote } from "../../core/text.ts";
import { makeParents, type Owner, statIfExists, syncFolder, writeAtomic } from "../../sys/files.ts";
import { cannotWrite } from "../store/writable.ts";
import { placeWal, walStamp } from "./wal-folder.ts";

const STAGING_PREFIX = ".quorate-restore-";
const RECEIPT = "quorate-restore.json";

const RECEIPT_FORMAT = new RecordFormat<{ restoredFrom: string; database: string; wal?: string }>({
  subject: "the receipt",
  version: 1,
  fields: { restoredFrom: field.text, database: field.text, wal: field.optional(field.text) },
});

/** What was restored into the folder, if etcd has not touched it since. Any other content is refused. */
export async function inspectDataFolder(path: string, walDir?: string): Promise<{ restoredFrom?: string }> {
  if (await isVacant(path)) return {};
  try {
    const { restoredFrom, database, wal } = RECEIPT_FORMAT.decode(
      await Deno.readTextFile(join(path, "member", RECEIPT)),
    );
    if (database === await databaseStamp(path) && wal === (walDir && await walStamp(walDir))) return { restoredFrom };
  } catch { /* not a restore of ours */ }
  throw occupied(path);
}

export async function isVacant(path: string): Promise<boolean> {
  const info = await statIfExists(path);
  // A file system of its own has lost+found, and a restore that was killed leaves its staging folder.
  const isContent = ({ name }: Deno.DirEntry): boolean => name !== "lost+found" && !name.startsWith(STAGING_PREFIX);
  return !info || (info.isDirectory && !(await Array.fromAsync(Deno.readDir(path))).some(isContent));
}

export function occupied(path: string): QuorateError {
  const remedy = "stop etcd and move it away, or give another --data-dir";
  return new QuorateError(
    "refused",
    `${quote(path)} is not an empty folder, and a restore never overwrites; ${remedy}`,
  );
}

async function databaseStamp(dataDir: string): Promise<string> {
  const { size, mtime } = await Deno.stat(join(dataDir, "member/snap/db"));
  return `${size} ${mtime?.toISOString()}`;
}

/** A restore in the making. It lies inside the data folder, which may be a mount, so that one rename finishes it. */
export class Staging implements AsyncDisposable {
  private constructor(
    readonly dataDir: string,
    readonly path: string,
    readonly madeDataDir: boolean,
    readonly lock: Disposable,
  ) {}

  static async create(dataDir: string): Promise<Staging> {
    try {
      const existed = await statIfExists(dataDir) !== undefined;
      makeParents(dataDir);
      if (!existed) await Deno.mkdir(dataDir, { mode: 0o700 });
      using held = new DisposableStack();
      // Only the lock tells a killed restore's staging folder from a running one's. Some file systems have none.
      if (!await held.use(await Deno.open(dataDir)).tryLock(true).catch(() => true)) {
        throw new QuorateError("refused", `another restore into ${quote(dataDir)} is running; wait for it to end`);
      }
      for (const { name } of await Array.fromAsync(Deno.readDir(dataDir))) {
        if (name.startsWith(STAGING_PREFIX)) await Deno.remove(join(dataDir, name), { recursive: true });
      }
      const path = await Deno.makeTempDir({ dir: dataDir, prefix: STAGING_PREFIX });
      return new Staging(dataDir, path, !existed, held.move());
    } catch (error) {
      throw cannotWrite(dataDir, error);
    }
  }

  /** Where the tool is to write. */
  get target(): string {
    return join(this.path, "data");
  }

  /** Without an `owner`, the data goes to whoever owns the data folder, and so does the log unless its own is a user's. */
  async commit(restoredFrom: string, owner: Owner | undefined, walDir: string | undefined): Promise<void> {
    const member = join(this.target, "member");
    await using undo = new AsyncDisposableStack();
    try {
      const folder = await Deno.stat(this.dataDir);
      const heir = owner ?? (Deno.uid() === 0 ? folder : undefined);
      if (walDir) {
        const present = await statIfExists(walDir);
        await placeWal(join(member, "wal"), walDir, !owner && heir && present?.uid ? present : heir, undo);
      }
      const receipt = {
        restoredFrom,
        database: await databaseStamp(this.target),
        wal: walDir && await walStamp(walDir),
      };
      await writeAtomic(join(member, RECEIPT), `${RECEIPT_FORMAT.encode(receipt)}\n`);
      await settle(member, heir);
      if (owner) await Deno.chown(this.dataDir, owner.uid, owner.gid);
      if (folder.uid === Deno.uid() || Deno.uid() === 0) await Deno.chmod(this.dataDir, 0o700);
      // A rename fails on a folder with content, so an etcd that started meanwhile loses nothing.
      await Deno.rename(member, join(this.dataDir, "member"));
      undo.move();
      await syncFolder(this.dataDir);
      await syncFolder(dirname(this.dataDir));
    } catch (error) {
      throw await statIfExists(member) && await statIfExists(join(this.dataDir, "member"))
        ? occupied(this.dataDir)
        : cannotWrite(this.dataDir, error);
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Deno.remove(this.path, { recursive: true }).catch(() => {});
    // This removes only an empty folder.
    if (this.madeDataDir) await Deno.remove(this.dataDir).catch(() => {});
    this.lock[Symbol.dispose]();
  }
}

/** Hands a tree over, and syncs it. */
async function settle(path: string, owner: Owner | undefined): Promise<void> {
  using file = await Deno.open(path);
  if ((await file.stat()).isDirectory) {
    for await (const { name } of Deno.readDir(path)) await settle(join(path, name), owner);
  }
  if (owner) await Deno.chown(path, owner.uid, owner.gid);
  await file.sync();
}
