// What is in a node's folder, and under which names. Anybody may read it. state/writer.ts changes it.
import { relative } from "node:path";
import { QuorateError } from "../../core/errors.ts";
import type { Member } from "../../core/member.ts";
import { UnreadableRecord } from "../../core/record.ts";
import { quote } from "../../core/text.ts";
import { NODE_FILES, type NodeStatus, readNodeStatus } from "../../discovery/presets/node.ts";
import { isNodeToken, tokenIdOf } from "../../discovery/sources/node-token.ts";
import { readWalOwner } from "../../etcd/wal.ts";
import type { Owner } from "../../sys/files.ts";
import { hasOpen } from "../../sys/processes.ts";
import { valuesOfFlag } from "../rules/flags.ts";
import {
  type Configuration,
  type Mounts,
  NEW_NODE,
  type SavedState,
  type Secrets,
  transitions,
} from "../rules/state.ts";
import { DataDisk, logFolderIn } from "./data-disk.ts";
import { NodeFolder } from "./folder.ts";
import { MEMORY_FORMAT, SAVED_STATE_FORMAT, SEALED_FORMAT, TOKEN_COPY_FORMAT, tokenCopyOf } from "./formats.ts";
import { readVersion1, VERSION_1_MEMORY, VERSION_1_SETTINGS } from "./version1.ts";

export const STORE_FILES = {
  ...NODE_FILES,
  stateCopy: "settings.copy.json",
  tokenCopy: "pki/token.json",
  /** From `token rotate`, until the node has changed to it. */
  nextToken: "token.next",
  /** From `--signing-cert`, until the node has a cluster. */
  foundingCa: "founding-ca.pem",
  program: "bin/etcd",
  memory: "memory.json",
  backups: "backups.json",
  pki: "pki",
  authority: "pki/authority.json",
  peerCa: "pki/peer-ca.crt",
  peerCert: "pki/peer.crt",
  revoked: "pki/revoked.crl",
  jwtKey: "pki/jwt.key",
  data: "etcd",
  member: "etcd/member",
  wal: "etcd/member/wal",
  /** A link to `--wal-dir`, as `data` is one to `--data-dir`. */
  walLink: "wal",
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
  password: NODE_FILES.password,
};

export class NodeStore {
  /** Only for the other files of state/. */
  readonly folder: NodeFolder;
  readonly path: string;
  readonly disk: DataDisk;
  readonly walDisk: DataDisk;

  constructor(path: string) {
    this.folder = new NodeFolder(path);
    this.disk = new DataDisk(this.folder, STORE_FILES.data);
    this.walDisk = new DataDisk(this.folder, STORE_FILES.walLink);
    this.path = this.folder.path;
  }

  pathOf(part: keyof typeof STORE_FILES | keyof Secrets): string {
    return this.folder.at(part === "wal" ? this.walName : { ...STORE_FILES, ...SECRET_FILES }[part]);
  }

  /** Where etcd's log is, from the node's folder. */
  get walName(): string {
    return this.walDisk.isLink() ? relative(this.path, logFolderIn(this.pathOf("walLink"))) : STORE_FILES.wal;
  }

  /** Nothing, where that is we. */
  owner(): Promise<Owner | undefined> {
    return this.folder.owner();
  }

  /** An empty disk for etcd may be there already. */
  async create(): Promise<void> {
    const disk = await this.folder.has(STORE_FILES.member) ? [] : [STORE_FILES.data];
    await this.folder.create(STORE_FILES.nodeLock, ["lost+found", ...disk]);
  }

  /** Gives the whole folder to the service's user. */
  handOver(owner: Owner): Promise<void> {
    return this.folder.handOver(".", owner);
  }

  /** Gives its path. */
  makeFolder(part: "kine" | "temp"): Promise<string> {
    return this.folder.makeFolder(STORE_FILES[part]);
  }

  async exists(): Promise<boolean> {
    return await this.folder.has(STORE_FILES.state) || await this.folder.has(STORE_FILES.stateCopy);
  }

  /** As etcd sees it, which takes a database without a log for a new member's. */
  async hasData(): Promise<boolean> {
    return (await this.folder.list(this.walName)).some((name) => name.endsWith(".wal"));
  }

  /** Says which disk, if the one for the data is not there. Such a node is not an empty one. */
  async describeAbsentDisk({ dataMount, walMount, flags }: SavedState): Promise<string | undefined> {
    const named = (flag: string): boolean => valuesOfFlag(flags, flag).length > 0;
    return await this.disk.describeAbsence(dataMount, named("--data-dir")) ??
      await this.walDisk.describeAbsence(walMount, named("--wal-dir"));
  }

  async readMounts(): Promise<Mounts> {
    return { dataMount: await this.disk.mountPoint(), walMount: await this.walDisk.mountPoint() };
  }

  async requireDisk(): Promise<void> {
    const absent = await this.describeAbsentDisk(await this.readState());
    if (absent) throw new QuorateError("refused", `etcd's disk is absent: ${absent}`);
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
    const hadData = async (): Promise<boolean> => await this.hasData() || await this.folder.has(STORE_FILES.database);
    return state.phase.name === "empty" && await hadData() ? transitions.becomeMember(state) : state;
  }

  async #readRecord(): Promise<SavedState> {
    const { folder } = this;
    const text = await folder.readText(STORE_FILES.state);
    const hasCa = await folder.has(STORE_FILES.authority);
    const old = VERSION_1_SETTINGS.tryDecode(text ?? "");
    if (!old) return await this.#decodeState(text) ?? (hasCa ? transitions.becomeMember(NEW_NODE) : NEW_NODE);
    // The node may be migrating the folder at this moment.
    const migrated = await readVersion1(folder, old.flags, hasCa).catch((error: Error) => error);
    if (await folder.readText(STORE_FILES.state) !== text) return await this.#readRecord();
    if (migrated instanceof Error) throw migrated;
    return migrated;
  }

  /** The second copy stands in for a file that is damaged or gone. Defaults never do. */
  async #decodeState(text: string | undefined): Promise<SavedState | undefined> {
    try {
      return SAVED_STATE_FORMAT.decode(text ?? "");
    } catch (cause) {
      if (!(cause instanceof UnreadableRecord) || cause.newer) throw cause;
      const copyText = await this.folder.readText(STORE_FILES.stateCopy);
      const copy = SAVED_STATE_FORMAT.tryDecode(copyText ?? "");
      if (copy || (text ?? copyText) === undefined) return copy;
      const files = `${quote(this.pathOf("state"))} and ${STORE_FILES.stateCopy}`;
      throw new UnreadableRecord(
        `${cause.message}; move ${files} away, and run "quorate node up" with all of this node's flags`,
      );
    }
  }

  /** The token that has opened the CA outranks the `token` file, and a next one that seals it outranks both. */
  async readSecrets(): Promise<Secrets> {
    // In this order, a change of the token that ends meanwhile is never missed.
    const next = await this.readNextToken();
    const [files, copy] = [await this.readSecretFiles(), await this.readTokenCopy()];
    const sealsCa = next && SEALED_FORMAT.tryDecode(await this.readText("authority") ?? "")?.token === tokenIdOf(next);
    return { ...files, token: sealsCa ? next : copy ?? files.token };
  }

  async readNextToken(): Promise<string | undefined> {
    const next = (await this.folder.readText(STORE_FILES.nextToken))?.trim() ?? "";
    return isNodeToken(next) ? next : undefined;
  }

  /** Nothing, if it cannot be read. */
  readRevocationList(): Promise<Uint8Array | undefined> {
    return Deno.readFile(this.pathOf("revoked")).catch(() => undefined);
  }

  async readTokenCopy(): Promise<string | undefined> {
    const copy = TOKEN_COPY_FORMAT.tryDecode(await this.folder.readText(STORE_FILES.tokenCopy) ?? "");
    return copy && tokenCopyOf(copy.token).sha256 === copy.sha256 ? copy.token : undefined;
  }

  async readSecretFiles(): Promise<Secrets> {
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

  readText(part: "authority" | "backups" | "client" | "memberPair" | "foundingCa"): Promise<string | undefined> {
    return this.folder.readText(STORE_FILES[part]);
  }

  /** What the node said last, which may be long ago. Nothing, if the file is damaged. */
  readStatus(): Promise<NodeStatus | undefined> {
    return readNodeStatus(this.path).catch((error) =>
      error instanceof UnreadableRecord ? undefined : Promise.reject(error)
    );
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
