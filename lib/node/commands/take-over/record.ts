// What a take-over must not forget. Only root writes it, since root acts on it.
import { dirname } from "node:path";
import { type Field, field, RecordFormat } from "../../../core/record.ts";
import { makeParents, readInput, statIfExists, syncFolder, writeAtomic } from "../../../sys/files.ts";
import { awaitLock } from "../../../sys/lock.ts";
import type { Reporting } from "../../../sys/log.ts";
import type { UnitSettings } from "../../service/unit.ts";
import type { OldFile } from "./old-files.ts";

const RECORD_FILE = "/var/lib/quorate-take-over.json";
const LOCK_FILE = "/run/quorate-take-over.lock";
const STAGES = ["old-unit", "to-node", "node", "to-old-unit"] as const;

export interface TakeOverRecord {
  /** Who runs etcd, or is about to. With "old-unit", whatever there is of the node is to be cleared away. */
  stage: typeof STAGES[number];
  /** Why it is on its way back. */
  failure?: string;
  patienceMs: number;
  unit: string;
  wasEnabled: boolean;
  /** The proxy's own service ran, or was enabled. */
  hadProxy: boolean;
  /** What the old unit gives etcd, for `node hand-back`: as a node's flags, and its version and its log's folder. */
  flags: string[];
  etcdVersion: string;
  log: string;
  files: OldFile[];
  /** For the node's service, from the old unit. */
  unitLines: string[];
  service: UnitSettings;
}

const { text, count, flag, optional, listOf, object, textThat } = field;
const RECORD_FORMAT = new RecordFormat<TakeOverRecord>({
  subject: RECORD_FILE,
  version: 1,
  fields: {
    stage: textThat((stage) => STAGES.some((known) => known === stage)) as Field<TakeOverRecord["stage"]>,
    failure: optional(text),
    patienceMs: count,
    unit: text,
    wasEnabled: flag,
    hadProxy: flag,
    flags: listOf(text),
    etcdVersion: text,
    log: text,
    files: listOf(object<OldFile>({ path: text, sha256: text })),
    unitLines: listOf(text),
    service: object<UnitSettings>({
      program: text,
      nodeDir: text,
      writable: listOf(text),
      dataFolders: optional(listOf(text)),
      user: optional(text),
      dataLink: optional(text),
      gid: optional(count),
      stopTimeoutMs: optional(count),
    }),
  },
});

export async function readTakeOver(): Promise<TakeOverRecord | undefined> {
  return await statIfExists(RECORD_FILE) &&
    RECORD_FORMAT.decode(await readInput(RECORD_FILE, "the take-over's record"));
}

export async function writeTakeOver(record: TakeOverRecord): Promise<TakeOverRecord> {
  makeParents(RECORD_FILE);
  await writeAtomic(RECORD_FILE, `${RECORD_FORMAT.encode(record, 2)}\n`);
  return record;
}

export async function forgetTakeOver(): Promise<void> {
  await Deno.remove(RECORD_FILE);
  await syncFolder(dirname(RECORD_FILE));
}

/** Waits for whoever has it. */
export async function lockTakeOver(reporting: Reporting): Promise<Disposable> {
  const file = await Deno.open(LOCK_FILE, { write: true, create: true, mode: 0o600 });
  return await awaitLock(file, "the take-over or hand-back that is under way on this machine", reporting);
}
