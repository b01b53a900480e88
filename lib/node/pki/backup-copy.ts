// The sealed CA that a backup of managed nodes holds.
import { Buffer } from "node:buffer";
import { basename, dirname } from "node:path";
import { Damage } from "../../backup/format/source.ts";
import { Past } from "../../backup/past.ts";
import { FolderStore } from "../../backup/store/folder-store.ts";
import { isKind } from "../../core/errors.ts";
import { printable } from "../../core/text.ts";
import { noProgress, silentLogger } from "../../sys/log.ts";
import { AUTHORITY_KEY } from "../state/entries.ts";
import { SEALED_FORMAT } from "../state/formats.ts";
import type { NodeStore } from "../state/store.ts";
import { type Authority, successorOf } from "../rules/authority.ts";
import { openAuthority, replacesToken } from "./authority.ts";

const READ_MS = 600_000;

/** The present value, and only if that will not do, the earlier ones that the backup still has, newest first. */
async function* sealedCopies(past: Past): AsyncGenerator<Buffer> {
  const key = Buffer.from(AUTHORITY_KEY);
  const present = await past.get(key);
  if (present) yield present.value;
  const earlier = (await Array.fromAsync(past.history(key))).filter(({ deleted }) => !deleted);
  yield* earlier.reverse().map(({ value }) => value);
}

/** The newest that the token opens. Nothing, if the backup never held one. `what` names the backup. */
export async function openBackupAuthority(past: Past, token: string, what: string): Promise<Authority | undefined> {
  let failure: unknown;
  for await (const sealed of sealedCopies(past)) {
    try {
      return openAuthority(sealed, token, what);
    } catch (error) {
      if (!isKind(error, "usage", "denied")) throw error;
      // An earlier value would open, and give a CA that is gone.
      if (replacesToken(sealed, token)) throw error;
      failure = isKind(error, "denied") ? error : failure ?? damagedAuthority(what);
    }
  }
  if (failure) throw failure;
}

/** The one in the node's own database. Just after a reset, that is still the old cluster's. */
export async function authorityInOwnData(
  store: NodeStore,
  token: string,
  database: string = store.pathOf("database"),
): Promise<Authority | undefined> {
  using folder = await FolderStore.open(dirname(database), false);
  const quietly = { signal: AbortSignal.timeout(READ_MS), log: silentLogger, progress: noProgress };
  await using past = await Past.inSnapshot(folder, basename(database), {
    ...quietly,
    tempDir: store.path,
    allowBare: true,
  });
  const [stored, owner] = [await openBackupAuthority(past, token, "this node's data"), await store.dataOwner()];
  return stored && owner && owner.clusterId !== stored.clusterId ? successorOf(stored, owner.clusterId) : stored;
}

/** Without the token, only its form can be checked. Gives the ID of the token that it needs, where it says so. */
export async function requireSealedAuthority(past: Past, what: string): Promise<string | undefined> {
  for await (const sealed of sealedCopies(past)) {
    const sound = SEALED_FORMAT.tryDecode(sealed);
    if (sound) return sound.token;
  }
  throw damagedAuthority(what);
}

function damagedAuthority(what: string): Damage {
  const rest = "so only a node that still has its own copy can be reset from it; save a new one";
  return new Damage("authority", `${printable(what)}: the sealed CA in it is damaged, ${rest}`);
}
