import { Buffer } from "node:buffer";
import type { AuthVersion } from "../../etcd/auth.ts";
import { BoltReader, malformed } from "./bolt.ts";
import type { Pair } from "./bolt-writer.ts";
import { changeIn, isRevisionBump, type KeyChange, mainRevision } from "./keys.ts";
import { Damage, type Source } from "./source.ts";
import { versionOfUsers } from "./users.ts";

const ALARM_NAMES = ["NONE", "NOSPACE", "CORRUPT"];
const WALK_BUFFER_BYTES = 2 * 1024 * 1024;

export interface Peer {
  name: string;
  peerUrls: string[];
  learner?: boolean;
}

export interface Contents {
  revision: number;
  /** Nothing older can be read. 0 if it was never compacted. */
  compactedRevision: number;
  alarms: string[];
  members: Peer[];
  authVersion: AuthVersion;
  /** The series of etcd whose layout it has. Written from 3.6 on. */
  storageVersion?: string;
}

/** What an uncompressed snapshot says about itself. It reads a few pages only. */
export async function readContents(source: Source): Promise<Contents> {
  const reader = await BoltReader.open(source);
  if (!reader.buckets.has("key")) throw new Damage("not-a-snapshot", "it is a bbolt database, but not etcd's");
  const meta = await reader.entries("meta");
  const marks = meta.filter(({ key }) => key.toString().endsWith("CompactRev")).map(({ value }) => mainRevision(value));
  // The newest revision may have been a deletion that has been compacted away.
  let revision = Math.max(1, ...marks);
  for await (const [newest] of reader.leaves("key", "backwards")) {
    if (!newest) continue;
    revision = Math.max(revision, mainRevision(newest.key));
    break;
  }
  const alarms = (await reader.entries("alarm")).map(alarmIn);
  return {
    revision,
    compactedRevision: Math.max(0, ...marks),
    alarms: [...new Set(alarms)].sort(),
    members: (await reader.entries("members")).reverse().map(({ value }) => parsePeer(value)),
    authVersion: versionOfUsers({ auth: await reader.entries("auth") }),
    storageVersion: meta.find(({ key }) => key.toString() === "storageVersion")?.value.toString(),
  };
}

/** The last entry of raft's log that a member's database holds. */
export async function readAppliedIndex(source: Source): Promise<number> {
  const reader = await BoltReader.open(source);
  if (source.size < reader.meta.usedBytes) throw malformed();
  const meta = await reader.entries("meta");
  return Number(meta.find(({ key }) => key.toString() === "consistent_index")?.value.readBigUInt64BE() ?? 0);
}

/** The key is an AlarmMember message, whose last byte is the type. */
export function alarmIn({ key }: Pair): string {
  return ALARM_NAMES[key.at(-1)!] ?? "UNKNOWN";
}

/** Reads every page and every change, as etcd does when it starts. A checksum shows only that the copy is true. */
export async function checkDatabase(reader: BoltReader, visit?: (change: KeyChange) => void): Promise<void> {
  const page = Buffer.alloc(WALK_BUFFER_BYTES);
  for (const bucket of reader.buckets.keys()) {
    let revision = 0;
    for await (const leaf of reader.leaves(bucket, "forwards", page)) {
      for (const entry of bucket === "key" ? leaf : []) {
        if (mainRevision(entry.key) < revision) throw malformed();
        revision = mainRevision(entry.key);
        if (isRevisionBump(entry)) continue;
        const change = changeIn(entry);
        if (change.key.length === 0) throw malformed();
        visit?.(change);
      }
    }
  }
}

function parsePeer(json: Buffer): Peer {
  try {
    const { name = "", peerURLs, isLearner } = JSON.parse(json.toString());
    return { name: String(name), peerUrls: peerURLs.map(String), learner: isLearner === true };
  } catch {
    throw malformed();
  }
}
