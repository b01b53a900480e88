// Reading one key, and what `put` and `delete` share: look, decide, and change only what was looked at.

import type { Buffer } from "node:buffer";
import { Cluster } from "../cluster/cluster.ts";
import { DeadlinePassed, messageOf, QuorateError } from "../core/errors.ts";
import { outcomeUnknown } from "../etcd/errors.ts";
import { type KeyValue, range } from "../etcd/kv.ts";
import { envelopeOf } from "./encryption/envelope.ts";
import type { Keyring } from "./encryption/keyring.ts";
import { quoteKey } from "./escape.ts";

const MAX_RACES = 20;

export async function readKey(
  cluster: Cluster,
  key: Buffer,
  revision?: number,
): Promise<{ revision: number; kv?: KeyValue }> {
  const call = { ...cluster.longCall, requireLeader: true };
  const { header, kvs } = await cluster.call((client) => range(client, { key, revision }, call));
  return { revision: revision ?? header.revision, kv: kvs[0] };
}

/** The value as the API server would see it; with no keyring, as it is stored. */
export function plainValue({ key, value }: KeyValue, keyring: Keyring | undefined, allowDoubtful: boolean): Buffer {
  if (!keyring) return value;
  const { plain, doubtful } = keyring.mustOpen(key, value);
  if (!doubtful || allowDoubtful) return plain;
  const why = `${quoteKey(key)} opens to neither an object nor text, so the file's aescbc key is probably another`;
  throw new QuorateError("failed", `${why}; --force prints those bytes`, { details: { ...envelopeOf(value) } });
}

export function requireRevision(key: Buffer, found: KeyValue | undefined, expected: number | undefined): void {
  const modRevision = found?.modRevision ?? 0;
  if (expected === undefined || expected === modRevision) return;
  const state = found ? `was last changed at revision ${modRevision}` : "does not exist";
  const message = `${quoteKey(key)} ${state}, but --if-revision is ${expected}; read it again`;
  throw new QuorateError("refused", message, { details: { modRevision } });
}

/** Repeats `attempt` while it gives nothing, because another writer came between its look and its change. */
export async function untilUnraced<T>(key: Buffer, attempt: () => Promise<T | undefined>): Promise<T> {
  for (let races = 0; races < MAX_RACES; races++) {
    const result = await attempt();
    if (result !== undefined) return result;
  }
  throw new QuorateError("refused", `${quoteKey(key)} keeps changing, so nothing was done; stop its writer first`);
}

/** Sends a change once. If the reply is lost, `readBack` gives the result when it sees that the change was made. */
export async function sendChange<T>(
  key: Buffer,
  send: () => Promise<T | undefined>,
  readBack: () => Promise<T | undefined>,
): Promise<T | undefined> {
  try {
    return await send();
  } catch (cause) {
    if (!outcomeUnknown(cause) && !(cause instanceof DeadlinePassed)) throw cause;
    const seen = await readBack().catch(() => undefined);
    if (seen !== undefined) return seen;
    const message = `the change to ${quoteKey(key)} was sent, and may yet be applied (${messageOf(cause)})`;
    throw new QuorateError("unknown", `${message}; look, or run the command again`, { cause });
  }
}
