// The files of a reset. One rename commits them, and whoever opens the store next puts them in place.
import { join } from "node:path";
import type { Member } from "../../core/member.ts";
import { writeAtomic } from "../../sys/files.ts";
import type { SavedState } from "../rules/state.ts";
import { MEMORY_FORMAT, SAVED_STATE_FORMAT } from "./formats.ts";
import { type NodeStore, STORE_FILES } from "./store.ts";
import { VERSION_1_FILES } from "./version1.ts";

const { resetStaging: STAGING, resetCommitted: COMMITTED } = STORE_FILES;

/** What a reset prepares beside the data, and what each takes the place of. The state goes last. */
const PARTS = {
  "authority.json": STORE_FILES.authority,
  "memory.json": STORE_FILES.memory,
  "settings.json": STORE_FILES.state,
};

/** Only for the store's writer. */
export class ResetStaging {
  constructor(readonly store: NodeStore, readonly setDataAside: () => Promise<string | undefined>) {}

  async begin(): Promise<string> {
    await this.abandon();
    return await this.store.folder.makeFolder(await this.#placeOfData(STAGING));
  }

  async makeDataDir(): Promise<string> {
    return await this.store.folder.makeFolder(join(await this.#placeOfData(STAGING), "etcd"));
  }

  /** For what root has copied there. */
  async handOver(): Promise<void> {
    await this.store.folder.handOver(await this.#placeOfData(STAGING), await this.store.owner());
  }

  async abandon(): Promise<void> {
    await this.store.folder.remove(STAGING);
    if (!await this.store.hasCommittedReset()) await this.store.folder.remove(await this.#placeOfData(STAGING));
  }

  async commit(state: SavedState, sealed: string, members: Member[]): Promise<void> {
    const { folder } = this.store;
    const staged = (name: keyof typeof PARTS): string => join(STAGING, name);
    await folder.writeText(staged("authority.json"), sealed);
    await folder.write(staged("memory.json"), MEMORY_FORMAT, { members });
    await folder.write(staged("settings.json"), SAVED_STATE_FORMAT, state);
    await folder.move(STAGING, COMMITTED);
  }

  /** Gives where the old data went. */
  async finish(): Promise<string | undefined> {
    const { store, store: { folder } } = this;
    if (!await store.hasCommittedReset()) return undefined;
    await store.requireDisk();
    const member = join(await this.#placeOfData(COMMITTED), "etcd/member");
    const aside = await folder.has(member) ? await this.setDataAside() : undefined;
    if (await folder.has(member)) await folder.move(member, STORE_FILES.member);
    if (store.walDisk.isLink()) await this.#moveLogToItsDisk();
    await folder.remove(STORE_FILES.stateCopy);
    for (const [name, target] of Object.entries(PARTS)) {
      if (await folder.has(join(COMMITTED, name))) await folder.move(join(COMMITTED, name), target);
    }
    for (const name of [...VERSION_1_FILES, COMMITTED]) await folder.remove(name);
    await this.abandon();
    return aside;
  }

  /** One rename puts the copy in place, so a rerun after a crash copies all of it or nothing. */
  async #moveLogToItsDisk(): Promise<void> {
    const { store, store: { folder, walName } } = this;
    if (!await store.hasData()) {
      const part = `${walName}.part`;
      for (const name of [part, walName]) await folder.remove(name);
      await folder.makeFolder(part);
      for (const name of await folder.list(STORE_FILES.wal)) {
        const bytes = await Deno.readFile(folder.at(join(STORE_FILES.wal, name)));
        await writeAtomic(folder.at(join(part, name)), bytes, { owner: await folder.owner() });
      }
      await folder.move(part, walName);
    }
    await folder.remove(STORE_FILES.wal);
  }

  /** With the other files, unless etcd has a disk of its own. */
  async #placeOfData(usual: string): Promise<string> {
    return await this.store.disk.staysInPlace() ? join(STORE_FILES.data, STAGING) : usual;
  }
}
