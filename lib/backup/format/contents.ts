import type { Buffer } from "node:buffer";
import { BoltReader, malformed } from "./bolt.ts";
import { mainRevision } from "./keys.ts";
import { Damage, type Source } from "./source.ts";

const ALARM_NAMES = ["NONE", "NOSPACE", "CORRUPT"];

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
  // The key is an AlarmMember message, whose last byte is the type.
  const alarms = (await reader.entries("alarm")).map(({ key }) => ALARM_NAMES[key.at(-1)!] ?? "UNKNOWN");
  return {
    revision,
    compactedRevision: Math.max(0, ...marks),
    alarms: [...new Set(alarms)].sort(),
    members: (await reader.entries("members")).reverse().map(({ value }) => parsePeer(value)),
    storageVersion: meta.find(({ key }) => key.toString() === "storageVersion")?.value.toString(),
  };
}

function parsePeer(json: Buffer): Peer {
  try {
    const { name = "", peerURLs, isLearner } = JSON.parse(json.toString());
    return { name: String(name), peerUrls: peerURLs.map(String), learner: isLearner === true };
  } catch {
    throw malformed();
  }
}
