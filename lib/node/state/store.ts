// What is in a node's folder, and under which names. Anybody may read it. state/writer.ts changes it.
import { QuorateError } from "../../core/errors.ts";
import type { Member } from "../../core/member.ts";
import { quote } from "../../core/text.ts";
import { NODE_FILES, type NodeStatus, readNodeStatus } from "../../discovery/presets/node.ts";
import { readWalOwner } from "../../etcd/wal.ts";
import type { Owner } from "../../sys/files.ts";
import { hasOpen } from "../../sys/processes.ts";
import { type Configuration, NEW_NODE, type SavedState, type Secrets, transitions } from "../rules/state.ts";
import { NodeFolder } from "./folder.ts";
import { MEMORY_FORMAT, SAVED_STATE_FORMAT } from "./formats.ts";
import { readVersion1, VERSION_1_MEMORY, VERSION_1_SETTINGS } from "./version1.ts";

export const STORE_FILES = {
  ...NODE_FILES,
  memory: "memory.json",
  backups: "backups.json",
  pki: "pki",
  authority: "pki/authority.json",
  data: "etcd",
  member: "etcd/member",
  wal: "etcd/member/wal",
  database: "etcd/member/snap/db",
  aside: "aside",
  kine: "kine",
  proxy: "proxy",
  snapshots: "snapshots",
  temp: "tmp",
  socket: "control.sock",
  resetStaging: "reset.part",
  resetCommitted: "reset",
  /** Held by the running node. */
  nodeLock: "node.lock",
  /** Held by the one process that may write. */
  writerLock: "data.lock",
} as const;

export const SECRET_FILES: Record<keyof Secrets, string> = {
  token: "token",
  datastore: "datastore",
  s3Credentials: "s3-credentials",
};

export class NodeStore {
  /** Only for the other files of state/. */
  readonly folder: NodeFolder;
  readonly path: string;

  constructor(path: string) {
    this.folder = new NodeFolder(path);
    this.path = this.folder.path;
  }

  pathOf(part: keyof typeof STORE_FILES | keyof Secrets): string {
    return this.folder.at({ ...STORE_FILES, ...SECRET_FILES }[part]);
  }

  /** Nothing, where that is we. */
  owner(): Promise<Owner | undefined> {
    return this.folder.owner();
  }

  create(): Promise<void> {
    return this.folder.create(STORE_FILES.nodeLock);
  }

  /** Gives the whole folder to the service's user. */
  handOver(owner: Owner): Promise<void> {
    return this.folder.handOver(".", owner);
  }

  /** Gives its path. */
  makeFolder(part: "kine" | "temp"): Promise<string> {
    return this.folder.makeFolder(STORE_FILES[part]);
  }

  exists(): Promise<boolean> {
    return this.folder.has(STORE_FILES.state);
  }

  hasData(): Promise<boolean> {
    return this.folder.has(STORE_FILES.wal);
  }

  hasCommittedReset(): Promise<boolean> {
    return this.folder.has(STORE_FILES.resetCommitted);
  }

  /** Whose the data is, as far as etcd's log tells. */
  dataOwner(): ReturnType<typeof readWalOwner> {
    return readWalOwner(this.pathOf("wal"));
  }

  async readState(): Promise<SavedState> {
    const state = await this.#readRecord();
    // Data says more than a record that was lost.
    return state.phase.name === "empty" && await this.hasData() ? transitions.becomeMember(state) : state;
  }

  async #readRecord(): Promise<SavedState> {
    const { folder } = this;
    const text = await folder.readText(STORE_FILES.state);
    const hasCa = await folder.has(STORE_FILES.authority);
    if (text === undefined) return hasCa ? transitions.becomeMember(NEW_NODE) : NEW_NODE;
    const old = VERSION_1_SETTINGS.tryDecode(text);
    if (!old) return SAVED_STATE_FORMAT.decode(text);
    // The node may be migrating the folder at this moment.
    const migrated = await readVersion1(folder, old.flags, hasCa).catch((error: Error) => error);
    if (await folder.readText(STORE_FILES.state) !== text) return await this.#readRecord();
    if (migrated instanceof Error) throw migrated;
    return migrated;
  }

  async readSecrets(): Promise<Secrets> {
    const read = async (
      [name, file]: [string, string],
    ): Promise<[string, string | undefined]> => [name, (await this.folder.readText(file))?.trim() || undefined];
    return Object.fromEntries(await Promise.all(Object.entries(SECRET_FILES).map(read)));
  }

  async readConfiguration(): Promise<Configuration> {
    return { flags: (await this.readState()).flags, secrets: await this.readSecrets() };
  }

  /** None, if the file is damaged. */
  async readMembers(): Promise<Member[]> {
    const text = await this.folder.readText(STORE_FILES.memory) ?? "";
    return (MEMORY_FORMAT.tryDecode(text) ?? VERSION_1_MEMORY.tryDecode(text))?.members ?? [];
  }

  readText(part: "authority" | "backups" | "client" | "memberPair"): Promise<string | undefined> {
    return this.folder.readText(STORE_FILES[part]);
  }

  /** What the node said last, which may be long ago. */
  readStatus(): Promise<NodeStatus | undefined> {
    return readNodeStatus(this.path);
  }

  isRunning(): Promise<boolean> {
    return this.folder.isLocked(STORE_FILES.nodeLock);
  }

  isRunBy(pid: number): Promise<boolean> {
    return hasOpen(pid, this.pathOf("nodeLock"));
  }

  /** Nothing, while a node runs. */
  tryLockNode(): Promise<Disposable | undefined> {
    return this.folder.lock(STORE_FILES.nodeLock);
  }

  async lockNode(): Promise<Disposable> {
    const lock = await this.tryLockNode();
    if (lock) return lock;
    throw new QuorateError("refused", `a node runs on ${quote(this.path)} already; see "quorate node status"`);
  }

  /** The two reports, which only the running node writes, and which steer nothing. */
  async writeReport(part: "status" | "backups", text: string): Promise<void> {
    await this.folder.writeText(STORE_FILES[part], `${text}\n`);
  }
}
