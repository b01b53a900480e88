// The one process that changes a node's folder: the running node, or a command while that is stopped or paused.
import { basename, dirname, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { messageOf, QuorateError } from "../../core/errors.ts";
import type { Member } from "../../core/member.ts";
import { quote } from "../../core/text.ts";
import { formatTime } from "../../core/units.ts";
import { writeAtomic } from "../../sys/files.ts";
import type { Logger } from "../../sys/log.ts";
import {
  NEW_NODE,
  type RepairKind,
  type SavedState,
  type Secrets,
  type Transition,
  transitions,
} from "../rules/state.ts";
import { DISK_MARK } from "./data-disk.ts";
import { MEMORY_FORMAT, SAVED_STATE_FORMAT, TOKEN_COPY_FORMAT, tokenCopyOf } from "./formats.ts";
import { ResetStaging } from "./reset-staging.ts";
import { type NodeStore, SECRET_FILES, STORE_FILES } from "./store.ts";
import { VERSION_1_FILES, VERSION_1_SETTINGS } from "./version1.ts";

const STATE_FILES = [STORE_FILES.state, STORE_FILES.stateCopy];

export class StoreWriter implements Disposable {
  readonly staging: ResetStaging;
  #state = NEW_NODE;
  #secrets: Secrets = {};
  /** The state is on the disk, in this release's format. */
  #written = false;
  #queue: Promise<unknown> = Promise.resolve();
  readonly #listeners = new Set<() => void>();

  private constructor(readonly store: NodeStore, readonly lock: Disposable, readonly log: Logger) {
    this.staging = new ResetStaging(store, () => this.setDataAside());
  }

  /** Nothing, while another process writes. */
  static async tryOpen(store: NodeStore, log: Logger): Promise<StoreWriter | undefined> {
    using held = new DisposableStack();
    const lock = held.use(await store.folder.lock(STORE_FILES.writerLock));
    if (!lock) return undefined;
    const writer = new StoreWriter(store, lock, log);
    await writer.staging.abandon().catch((error) =>
      log.warn(`cannot clear away an earlier reset: ${messageOf(error)}`)
    );
    await writer.staging.finish();
    await writer.#load();
    held.move();
    return writer;
  }

  static async open(store: NodeStore, log: Logger): Promise<StoreWriter> {
    const writer = await StoreWriter.tryOpen(store, log);
    if (writer) return writer;
    throw new QuorateError("refused", "another command, such as a reset, is working on this node");
  }

  get state(): SavedState {
    return this.#state;
  }

  get secrets(): Secrets {
    return this.#secrets;
  }

  /** Returns the function that stops listening. */
  onChange(listener: () => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  /** One atomic write. A transition that changes nothing needs no disk. */
  apply(transition: Transition): Promise<void> {
    return this.#queued(async () => {
      const next = transition(this.#state);
      if (!isDeepStrictEqual(plainOf(next), plainOf(this.#state))) await this.#write(next);
    });
  }

  /** For the end of a request that a disk which takes no writes would make the node try for ever. */
  applyAnyway(transition: Transition): Promise<void> {
    return this.apply(transition).catch((error) => {
      this.log.error(messageOf(error));
      [this.#state, this.#written] = [transition(this.#state), false];
    });
  }

  /** One line in the log, which `node status` and the metrics show too. It never fails. */
  noteRepair(kind: RepairKind, what: string): Promise<void> {
    this.log.warn(what);
    return this.applyAnyway(transitions.recordRepair({ kind, atMs: Date.now(), what }));
  }

  /** A secret that is absent is deleted. */
  saveSecrets(secrets: Secrets): Promise<void> {
    return this.#queued(async () => {
      if (await this.store.readTokenCopy() !== secrets.token) await this.store.folder.remove(STORE_FILES.tokenCopy);
      const onDisk = await this.store.readSecretFiles();
      for (const [name, file] of Object.entries(SECRET_FILES) as [keyof Secrets, string][]) {
        const secret = secrets[name];
        if (secret === onDisk[name]) continue;
        await (secret === undefined
          ? this.store.folder.remove(file)
          : this.store.folder.writeText(file, `${secret}\n`));
      }
      this.#secrets = secrets;
    });
  }

  /** For the token that the node's CA is sealed with. */
  saveTokenCopy(token: string): Promise<boolean> {
    return this.#queued(() => this.store.folder.write(STORE_FILES.tokenCopy, TOKEN_COPY_FORMAT, tokenCopyOf(token)));
  }

  /** Moves a damaged file aside, and says so. `source` is where the node takes it from. */
  async giveUpFile(part: "state" | "token" | "authority", source: string): Promise<void> {
    const name = { ...STORE_FILES, ...SECRET_FILES }[part];
    const was = await this.store.folder.has(name)
      ? `was damaged, and is now ${quote(await this.#moveAside(name))}`
      : "was missing";
    await this.noteRepair("file", `${name} ${was}; it is made again from ${source}`);
  }

  /** `check` sees the copy before it counts. */
  async keepProgram(path: string, check: (copy: string) => Promise<void>): Promise<void> {
    const { folder } = this.store;
    const part = `${STORE_FILES.program}.part`;
    await folder.makeFolder(dirname(part));
    await folder.remove(part);
    try {
      await writeAtomic(folder.at(part), await Deno.readFile(path), { mode: 0o700, owner: await folder.owner() });
      await check(folder.at(part));
      await folder.move(part, STORE_FILES.program);
    } finally {
      await folder.remove(part);
    }
  }

  saveMembers(members: Member[]): Promise<void> {
    return this.#queued(async () => {
      // In version 1 this file holds a part of the state.
      if (!this.#written) await this.#write(this.#state);
      await this.store.folder.write(STORE_FILES.memory, MEMORY_FORMAT, { members });
    });
  }

  /** Says whether that changed the file. */
  savePki(part: "authority" | "ca" | "client" | "memberPair", text: string): Promise<boolean> {
    return this.#queued(() => this.store.folder.writeText(STORE_FILES[part], text));
  }

  /** For data that serves. */
  async recordDataDisk(): Promise<void> {
    const [mount, mark] = [await this.store.disk.mountPoint(), join(STORE_FILES.data, DISK_MARK)];
    if (mount !== undefined) await this.store.folder.writeText(mark, mount);
    await this.apply(transitions.recordDataMount(mount));
    if (mount === undefined) await this.store.folder.remove(mark);
  }

  /** Gives where the data went, if there was any. */
  async setDataAside(): Promise<string | undefined> {
    if (!await this.store.folder.has(STORE_FILES.member)) return undefined;
    const place = await this.store.disk.staysInPlace()
      ? await this.#moveAside(STORE_FILES.data, "member")
      : await this.#moveAside(STORE_FILES.data);
    this.log.warn(`moved the old data aside, to ${quote(place)}`);
    return place;
  }

  /** Only an unfinished founding's, which holds nothing. */
  async deleteFoundingData(): Promise<void> {
    if (this.#state.phase.name !== "founding") throw new Error("only the data of an unfinished founding is deleted");
    await this.store.folder.remove(STORE_FILES.member);
  }

  /** The CA and what else is known of a cluster that the node has left. */
  async setClusterAside(): Promise<void> {
    await this.saveMembers([]);
    await this.store.folder.remove(STORE_FILES.proxy);
    if (!await this.store.folder.has(STORE_FILES.pki)) return;
    this.log.warn(`moved the old cluster's CA aside, to ${quote(await this.#moveAside(STORE_FILES.pki))}`);
  }

  /** Gives an empty folder on the data's disk, in which to prepare a reset. */
  async beginReset(): Promise<string> {
    // The old disk may have been given up.
    await this.apply(transitions.recordDataMount(await this.store.disk.mountPoint()));
    return await this.staging.begin();
  }

  /** Gives where the old data went. */
  async commitReset(transition: Transition, sealed: string, members: Member[]): Promise<string | undefined> {
    await this.staging.commit(transition(this.#state), sealed, members);
    const aside = await this.staging.finish();
    await this.#load();
    return aside;
  }

  /** A disk that cannot be written must not keep the node from serving, so a migration may have to wait. */
  async #load(): Promise<void> {
    const { store } = this;
    [this.#state, this.#secrets] = [await store.readState(), await store.readSecrets()];
    if (!await store.exists()) return;
    await this.#mendFiles().catch((error) => this.log.warn(messageOf(error)));
  }

  async #mendFiles(): Promise<void> {
    const { store } = this;
    const [text = "", copy = ""] = await Promise.all(STATE_FILES.map((name) => store.folder.readText(name)));
    const stored = [text, copy].map((each) => SAVED_STATE_FORMAT.tryDecode(each));
    this.#written = stored.every((each) => each && isDeepStrictEqual(plainOf(each), plainOf(this.#state)));
    if (!stored[0] && !VERSION_1_SETTINGS.tryDecode(text)) await this.giveUpFile("state", "its second copy");
    if (!this.#written) await this.#write(this.#state);
    if ((await store.readSecretFiles()).token === this.#secrets.token) return;
    await this.giveUpFile("token", "its second copy");
    await this.saveSecrets(this.#secrets);
  }

  async #write(state: SavedState): Promise<void> {
    const { folder } = this.store;
    // The copy goes first, so that it is never the older one.
    for (const name of STATE_FILES.toReversed()) await folder.write(name, SAVED_STATE_FORMAT, state);
    const migrated = !this.#written;
    [this.#state, this.#written] = [state, true];
    for (const listener of [...this.#listeners]) listener();
    for (const name of migrated ? VERSION_1_FILES : []) await folder.remove(name);
  }

  /** With `part`, the folder stays, and that part of it goes to an `aside` inside it, on the same disk. */
  async #moveAside(name: string, part: string = ""): Promise<string> {
    const stamp = formatTime(Date.now()).replaceAll(":", "");
    const target = join(
      part && name,
      STORE_FILES.aside,
      `${basename(name)}-${stamp}-${crypto.randomUUID().slice(0, 4)}`,
    );
    await this.store.folder.move(join(name, part), join(target, part));
    return this.store.folder.at(target);
  }

  /** Several loops of the node write. */
  #queued<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#queue.then(work);
    this.#queue = result.catch(() => {});
    return result;
  }

  [Symbol.dispose](): void {
    this.lock[Symbol.dispose]();
  }
}

/** Without the fields that are undefined. */
function plainOf(state: SavedState): unknown {
  return JSON.parse(JSON.stringify(state));
}
