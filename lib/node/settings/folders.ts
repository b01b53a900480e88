// The folders that a node's settings name for etcd.
import { lchown } from "node:fs/promises";
import { join } from "node:path";
import { cannotWrite } from "../../backup/store/writable.ts";
import { QuorateError } from "../../core/errors.ts";
import { commandLine } from "../../core/steps.ts";
import { quote } from "../../core/text.ts";
import { makeParents, type Owner, statIfExists } from "../../sys/files.ts";
import { FOLDER_FLAGS, valuesOfFlag } from "../rules/flags.ts";
import { holdsLog, logFolderIn } from "../state/data-disk.ts";
import type { NodeStore } from "../state/store.ts";

export interface DataPlaces {
  data: string;
  database: string;
  log: string;
}

export function dataPlacesOf(store: NodeStore, flags: string[]): DataPlaces {
  const [[data = store.pathOf("data")], [wal]] = FOLDER_FLAGS.map((flag) => valuesOfFlag(flags, flag));
  return { data, database: join(data, "member/snap/db"), log: wal ? logFolderIn(wal) : join(data, "member/wal") };
}

export async function holdsData(store: NodeStore, flags: string[]): Promise<boolean> {
  return await statIfExists(dataPlacesOf(store, flags).database) !== undefined;
}

export function requireApartFromNode(store: NodeStore, flags: string[]): void {
  const within = (path: string, folder: string): boolean => join(path, "/").startsWith(join(folder, "/"));
  const member = join(dataPlacesOf(store, flags).data, "member");
  for (const flag of FOLDER_FLAGS) {
    const [path] = valuesOfFlag(flags, flag);
    if (path === undefined || !(within(path, store.path) || within(store.path, path) || within(path, member))) continue;
    throw new QuorateError("usage", `${flag} needs a folder apart from the node's own, and from etcd's "member"`);
  }
}

/** The node moves nothing between disks: the operator does, while it is stopped. `mayBeEmpty` gives the old data up. */
export async function requireMoved(
  store: NodeStore,
  before: string[],
  after: string[],
  mayBeEmpty: boolean,
): Promise<void> {
  const [from, to] = [dataPlacesOf(store, before), dataPlacesOf(store, after)];
  const same = async (a: string, b: string): Promise<boolean> =>
    await Deno.realPath(a).catch(() => a) === await Deno.realPath(b).catch(() => b);
  const dataStays = await same(from.data, to.data);
  const logStays = await same(from.log, to.log);
  const left = [
    ...!dataStays && await statIfExists(from.database) ? [[join(from.data, "member"), join(to.data, "member")]] : [],
    ...!logStays && holdsLog(from.log) ? [[from.log, to.log]] : [],
  ];
  if (left.length > 0) {
    // The log is inside "member" unless it has a folder of its own, so it goes along.
    const carried = (path: string): string => left.length > 1 ? path.replace(left[0][0], () => left[0][1]) : path;
    const moves = left.map(([source, target], index) => [index > 0 ? carried(source) : source, target])
      .filter(([source, target]) => source !== target).map((paths) => commandLine("mv", "-T", ...paths));
    const steps = ["quorate maintenance begin --self", "systemctl stop quorate-node", ...moves].join("; ");
    const rest = 'then this command again, and "quorate maintenance end --self"';
    throw new QuorateError(
      "refused",
      `etcd's data is not moved for you; make the new folder, and run: ${steps}; ${rest}`,
    );
  }
  const [hasDatabase, hasLog] = [await statIfExists(to.database) !== undefined, holdsLog(to.log)];
  if (mayBeEmpty ? hasDatabase === hasLog : hasDatabase && hasLog) return;
  const missing = hasDatabase ? `no log in ${quote(to.log)}` : `no database in ${quote(to.data)}`;
  const remedy = mayBeEmpty ? "or move the rest away" : "or give --rejoin for a fresh copy from the others";
  throw new QuorateError("refused", `there is ${missing}; move etcd's own there, ${remedy}`);
}

/** Says whether it was missing. */
export async function makeOwnedFolder(path: string, mode: number, owner: Owner | undefined): Promise<boolean> {
  if (await statIfExists(path)) return false;
  await Promise.try(async () => {
    makeParents(path);
    await Deno.mkdir(path, { mode });
    if (owner) await lchown(path, owner.uid!, owner.gid!);
  }).catch((error) => Promise.reject(cannotWrite(path, error)));
  return true;
}

/** Only those of this command line: the service can write the saved ones, and a missing one may be a disk that is away. */
export async function makeGivenFolders(store: NodeStore, { givenFlags }: { givenFlags: string[] }): Promise<void> {
  for (const path of FOLDER_FLAGS.flatMap((flag) => valuesOfFlag(givenFlags, flag))) {
    await makeOwnedFolder(path, 0o700, await store.owner());
  }
}
