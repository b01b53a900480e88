// What this machine has issued, and renews. It lies beside the node's folder, since the service's user can write to that.
import { join } from "node:path";
import { QuorateError } from "../../core/errors.ts";
import { field, RecordFormat } from "../../core/record.ts";
import { quote } from "../../core/text.ts";
import { type Owner, pinFolder, readWithoutLink, statIfExists, writeAtomic } from "../../sys/files.ts";
import { awaitLock } from "../../sys/lock.ts";
import type { Reporting } from "../../sys/log.ts";
import type { NodeStore } from "../state/store.ts";

const LIST_FILE = "list.json";
export const MAX_RENEWED = 500;

/** What a client is known to have read. CAs go by their SHA-256. */
export interface LoadedFiles {
  digest: string;
  issuer: string;
  trusts: string[];
  untilMs: number;
}

export interface RenewedClient {
  name: string;
  incarnation: number;
  /** The name under which etcd lists it. */
  node: string;
  folder: string;
  /** Where that led when the operator named it. */
  realFolder: string;
  noCn: boolean;
  lifetimeMs: number;
  owner?: Owner;
  /** For `sh -c`, after its files have changed. */
  hook?: string;
  /** It reads its files at each connection, and so needs no hook. */
  rereads: boolean;
  loaded?: LoadedFiles;
}

const { text, count, flag, optional, listOf, object } = field;
const LIST_FORMAT = new RecordFormat<{ clients: RenewedClient[] }>({
  subject: "the list of clients to renew",
  version: 1,
  maxBytes: 1_000_000,
  fields: {
    clients: listOf(object<RenewedClient>({
      name: text,
      incarnation: count,
      node: text,
      folder: text,
      realFolder: text,
      noCn: flag,
      lifetimeMs: count,
      owner: optional(object<Owner>({ uid: count, gid: count })),
      hook: optional(text),
      rereads: flag,
      loaded: optional(object<LoadedFiles>({ digest: text, issuer: text, trusts: listOf(text), untilMs: count })),
    })),
  },
});

export function renewalFolderOf({ path }: NodeStore): string {
  return `${path}.clients`;
}

/** It takes paths and commands from there, so nobody else may be able to write to it. */
async function pinOwnFolder(path: string): Promise<ReturnType<typeof pinFolder>> {
  using held = new DisposableStack();
  const pinned = held.use(pinFolder(path));
  for (const name of ["", LIST_FILE]) {
    const info = await statIfExists(join(pinned.path, name));
    if (!info || (info.uid === Deno.uid() && (info.mode! & 0o022) === 0)) continue;
    const remedy = "run as its owner; if that is not root, delete it, and issue the clients again";
    throw new QuorateError("refused", `another user can write to ${quote(join(path, name))}; ${remedy}`);
  }
  held.move();
  return pinned;
}

async function readIn(folder: string, shownAs: string): Promise<RenewedClient[]> {
  const path = join(folder, LIST_FILE);
  const stored = await statIfExists(path) && await readWithoutLink(path);
  if (stored === undefined) return [];
  try {
    return LIST_FORMAT.decode(stored).clients;
  } catch (cause) {
    const remedy = `move ${
      quote(join(shownAs, LIST_FILE))
    } away, and "quorate doctor" names the lines that make it again`;
    throw new QuorateError("failed", `${(cause as Error).message}; ${remedy}`, { cause });
  }
}

/** For those who only look. */
export async function readRenewalList(store: NodeStore): Promise<RenewedClient[]> {
  const path = renewalFolderOf(store);
  if (!await statIfExists(path)) return [];
  using folder = await pinOwnFolder(path);
  return await readIn(folder.path, path);
}

/** One process at a time holds it, and with it the clients' files. */
export class RenewalList implements Disposable {
  private constructor(readonly folder: string, public clients: RenewedClient[], readonly held: Disposable) {}

  static async open(store: NodeStore, reporting: Pick<Reporting, "signal" | "log">): Promise<RenewalList> {
    const path = renewalFolderOf(store);
    await Deno.mkdir(path, { recursive: true, mode: 0o700 });
    using held = new DisposableStack();
    const folder = held.use(await pinOwnFolder(path));
    held.use(await awaitLock(await Deno.open(folder.path), "a renewal that is under way on this machine", reporting));
    return new RenewalList(folder.path, await readIn(folder.path, path), held.move());
  }

  async put(client: RenewedClient): Promise<void> {
    const others = this.clients.filter(({ folder }) => folder !== client.folder);
    if (others.length >= MAX_RENEWED) throw new QuorateError("refused", `a machine can renew ${MAX_RENEWED} folders`);
    await this.#save([...others, client].sort((a, b) => a.folder < b.folder ? -1 : 1));
  }

  drop(client: RenewedClient): Promise<void> {
    return this.#save(this.clients.filter(({ folder }) => folder !== client.folder));
  }

  async #save(clients: RenewedClient[]): Promise<void> {
    const [before, after] = [this.clients, clients].map((each) =>
      LIST_FORMAT.encode(LIST_FORMAT.decode(LIST_FORMAT.encode({ clients: each })), 2)
    );
    if (before !== after) await writeAtomic(join(this.folder, LIST_FILE), `${after}\n`);
    this.clients = clients;
  }

  [Symbol.dispose](): void {
    this.held[Symbol.dispose]();
  }
}
