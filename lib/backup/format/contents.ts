import type { Buffer } from "node:buffer";
import { BoltReader, HEAD_BYTES, malformed, parseMeta } from "./bolt.ts";
import { Damage, readRange, type Source } from "./source.ts";

const ALARM_NAMES = ["NONE", "NOSPACE", "CORRUPT"];

export interface Peer {
  name: string;
  peerUrls: string[];
  learner?: boolean;
}

export interface Contents {
  revision: number;
  alarms: string[];
  members: Peer[];
  /** The series of etcd whose layout it has. Written from 3.6 on. */
  storageVersion?: string;
}

/** What an uncompressed snapshot says about itself. It reads a few pages only. */
export async function readContents(source: Source): Promise<Contents> {
  const meta = parseMeta(await readRange(source, 0, Math.min(HEAD_BYTES, source.size)));
  if (!meta) throw malformed();
  const reader = new BoltReader(source, meta);
  const buckets = await reader.buckets();
  if (!buckets.has("key")) throw new Damage("not-a-snapshot", "it is a bbolt database, but not etcd's");

  // The newest revision may have been a deletion that has been compacted away.
  let revision = 1;
  for await (const { key } of reader.entries(buckets.get("key"))) {
    revision = mainRevision(key);
    break;
  }
  let storageVersion: string | undefined;
  for await (const entry of reader.entries(buckets.get("meta"))) {
    if (entry.key.toString() === "storageVersion") storageVersion = (await reader.value(entry)).toString();
    if (!entry.key.toString().endsWith("CompactRev")) continue;
    revision = Math.max(revision, mainRevision(await reader.value(entry)));
  }

  const alarms = new Set<string>();
  // The key is an AlarmMember message, whose last byte is the type.
  for await (const { key } of reader.entries(buckets.get("alarm"))) alarms.add(ALARM_NAMES[key.at(-1)!] ?? "UNKNOWN");

  const members: Peer[] = [];
  for await (const entry of reader.entries(buckets.get("members"))) members.push(parsePeer(await reader.value(entry)));
  return { revision, alarms: [...alarms].sort(), members, storageVersion };
}

function mainRevision(bytes: Buffer): number {
  if (bytes.length < 8) throw malformed();
  return Number(bytes.readBigUInt64BE(0));
}

function parsePeer(json: Buffer): Peer {
  try {
    const { name = "", peerURLs, isLearner } = JSON.parse(json.toString());
    return { name: String(name), peerUrls: peerURLs.map(String), learner: isLearner === true };
  } catch {
    throw malformed();
  }
}
