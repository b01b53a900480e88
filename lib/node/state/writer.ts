// The one process that changes a node's folder: the running node, or a command while that is stopped or paused.
import { basename, dirname, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { messageOf, QuorateError } from "../../core/errors.ts";
import type { Member } from "../../core/member.ts";
import { quote } from "../../core/text.ts";
import { formatTime } from "../../core/units.ts";
import { writeAtomic } from "../../sys/files.ts";
import type { Logger } from "../../sys/log.ts";
import { valuesOfFlag } from "../rules/flags.ts";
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

type PkiFile = "authority" | "ca" | "client" | "memberPair" | "peerCa" | "peerCert" | "jwtKey" | "foundingCa";

const STATE_FILES = [STORE_FILES.state, STORE_FILES.stateCopy];

export class StoreWriter implements Disposable {
  readonly staging: ResetStaging;
  #state = NEW_NODE;
  #secrets: Secrets = {};
  #nextToken?: string;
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

  get nextToken(): string | undefined {
    return this.#nextToken;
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

  saveNextToken(token: string): Promise<void> {
    return this.#queued(async () => {
      if (token === this.#secrets.token) return;
      await this.store.folder.writeText(STORE_FILES.nextToken, `${token}\n`);
      this.#nextToken = token;
    });
  }

  /** For the next token, once the node's CA is sealed with it. */
  async finishTokenChange(token: string): Promise<void> {
    await this.saveSecrets({ ...this.#secrets, token });
    await this.#queued(() => this.store.folder.remove(STORE_FILES.nextToken));
    this.#nextToken = undefined;
  }

  saveRevocationList(der: Uint8Array): Promise<void> {
    return this.#queued(() => this.store.folder.replace(STORE_FILES.revoked, der));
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

  /** With no text, the file goes. Says whether that changed it. */
  savePki(part: PkiFile, text: string | undefined): Promise<boolean> {
    const [{ folder }, name] = [this.store, STORE_FILES[part]];
    return this.#queued(async () => {
      if (text !== undefined) return await folder.writeText(name, text);
      return await folder.has(name) && await folder.remove(name).then(() => true);
    });
  }

  /** For a reset, whose settings are saved only with its data. */
  async linkFolders(flags: string[]): Promise<void> {
    const { disk, walDisk } = this.store;
    for (const [place, flag] of [[disk, "--data-dir"], [walDisk, "--wal-dir"]] as const) {
      await place.follow(valuesOfFlag(flags, flag)[0], valuesOfFlag(this.#state.flags, flag)[0]);
    }
  }

  /** Another unit runs etcd from now on, so nothing here may lead to its data. The token and the snapshots stay. */
  async forgetNode(): Promise<void> {
    const { store } = this;
    const parts = ["stateCopy", "state", "status", "backups", "memory", "pki", "proxy", "program"] as const;
    for (const part of parts) await store.folder.remove(STORE_FILES[part]);
    for (const secret of ["password", "s3Credentials"] as const) await store.folder.remove(SECRET_FILES[secret]);
    for (const disk of [store.disk, store.walDisk]) await disk.unlink();
  }

  /** For data that serves. */
  async recordDataDisk(): Promise<void> {
    const [mounts, mark] = [await this.store.readMounts(), join(STORE_FILES.data, DISK_MARK)];
    if (mounts.dataMount !== undefined) await this.store.folder.writeText(mark, mounts.dataMount);
    await this.apply(transitions.recordMounts(mounts));
    if (mounts.dataMount === undefined) await this.store.folder.remove(mark);
  }

  /** Gives where the data went, if there was any. */
  async setDataAside(): Promise<string | undefined> {
    if (this.store.walDisk.isLink()) await this.#setLogAside();
    if (!await this.store.folder.has(STORE_FILES.member)) return undefined;
    const place = await this.store.disk.staysInPlace()
      ? await this.#moveAside(STORE_FILES.data, "member")
      : await this.#moveAside(STORE_FILES.data);
    this.log.warn(`moved the old data aside, to ${quote(place)}`);
    return place;
  }

  /** The oldest file goes first, so that a crash never leaves a log that lacks its last writes. */
  async #setLogAside(): Promise<void> {
    const { folder, walDisk, walName } = this.store;
    const files = (await folder.list(walName)).filter((name) => /\.(wal|tmp|broken)$/.test(name)).sort();
    if (files.length === 0 || !await walDisk.staysInPlace()) return;
    const place = asideName(STORE_FILES.walLink, STORE_FILES.walLink);
    for (const name of files) await folder.move(join(walName, name), join(place, name));
    this.log.warn(`moved the old log aside, to ${quote(folder.at(place))}`);
  }

  /** Only an unfinished founding's, which holds nothing. */
  async deleteFoundingData(): Promise<void> {
    if (this.#state.phase.name !== "founding") throw new Error("only the data of an unfinished founding is deleted");
    for (const name of [this.store.walName, STORE_FILES.member]) await this.store.folder.remove(name);
  }

  /** The CA and what else is known of a cluster that the node has left. */
  async setClusterAside(): Promise<void> {
    await this.saveMembers([]);
    for (const name of [STORE_FILES.proxy, STORE_FILES.nextToken]) await this.store.folder.remove(name);
    if (!await this.store.folder.has(STORE_FILES.pki)) return;
    this.log.warn(`moved the old cluster's CA aside, to ${quote(await this.#moveAside(STORE_FILES.pki))}`);
  }

  /** Gives an empty folder on the data's disk, in which to prepare a reset. */
  async beginReset(): Promise<string> {
    // The old disk may have been given up.
    await this.apply(transitions.recordMounts(await this.store.readMounts()));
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
    this.#nextToken = await store.readNextToken();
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
    await this.linkFolders(this.#state.flags);
    if (this.#nextToken && this.#nextToken === this.#secrets.token) await this.finishTokenChange(this.#nextToken);
    if ((await store.readSecretFiles()).token === this.#secrets.token) return;
    await this.giveUpFile("token", "its second copy");
    await this.saveSecrets(this.#secrets);
  }

  async #write(state: SavedState): Promise<void> {
    const { folder } = this.store;
    if (state.flags !== this.#state.flags) await this.linkFolders(state.flags);
    // The copy goes first, so that it is never the older one.
    for (const name of STATE_FILES.toReversed()) await folder.write(name, SAVED_STATE_FORMAT, state);
    const migrated = !this.#written;
    [this.#state, this.#written] = [state, true];
    for (const listener of [...this.#listeners]) listener();
    for (const name of migrated ? VERSION_1_FILES : []) await folder.remove(name);
  }

  /** With `part`, the folder stays, and that part of it goes to an `aside` inside it, on the same disk. */
  async #moveAside(name: string, part: string = ""): Promise<string> {
    const target = asideName(part && name, name);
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

/** A new name in the `aside` of the folder `within`. */
function asideName(within: string, name: string): string {
  const stamp = formatTime(Date.now()).replaceAll(":", "");
  return join(within, STORE_FILES.aside, `${basename(name)}-${stamp}-${crypto.randomUUID().slice(0, 4)}`);
}

/** Without the fields that are undefined. */
function plainOf(state: SavedState): unknown {
  return JSON.parse(JSON.stringify(state));
}
