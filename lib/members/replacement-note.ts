import { field, RecordFormat } from "../core/record.ts";
import type { EtcdClient } from "../etcd/client.ts";
import { range, txn, wireRange } from "../etcd/kv.ts";

/**
 * Between a replacement's two halves, neither the old member nor the new one is in the list. This note tells a rerun
 * that the unknown MEMBER is no typing mistake.
 */
export interface ReplacementNote {
  clusterId: string;
  /** MEMBER as the operator wrote it, or "--self". */
  reference: string;
}

const keyFor = (newName: string): string => `/quorate/v1/replacing/${newName}`;

export const NOTE_FORMAT = new RecordFormat<ReplacementNote>({
  subject: "the note",
  version: 1,
  fields: { clusterId: field.text, reference: field.text },
});

export async function readNote(
  client: EtcdClient,
  newName: string,
  signal: AbortSignal,
): Promise<ReplacementNote | undefined> {
  const { kvs: [kv] } = await range(client, { key: keyFor(newName) }, { signal });
  return kv && NOTE_FORMAT.tryDecode(kv.value);
}

export async function writeNote(
  client: EtcdClient,
  newName: string,
  note: ReplacementNote,
  signal: AbortSignal,
): Promise<void> {
  await txn(client, { then: [{ put: { key: keyFor(newName), value: NOTE_FORMAT.encode(note) } }] }, { signal });
}

export async function deleteNote(client: EtcdClient, newName: string, signal: AbortSignal): Promise<void> {
  await client.rpc({ signal }).kv.deleteRange(wireRange({ key: keyFor(newName) }));
}
