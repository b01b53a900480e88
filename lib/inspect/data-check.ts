import { type ClusterView, membersUp } from "../cluster/view.ts";
import { isKind, messageOf } from "../core/errors.ts";
import { type Member, memberLabel } from "../core/member.ts";
import { plural } from "../core/text.ts";
import { sumKeys } from "../etcd/key-sum.ts";
import { range, wasCompacted } from "../etcd/kv.ts";
import { type DataHash, hashData, hashStalls } from "../etcd/maintenance.ts";
import { alarmedIds, HEALTH_KEY } from "../etcd/status.ts";
import type { Progress } from "../sys/log.ts";
import { scope, sleep } from "../sys/time.ts";
import { adviceFor, type MemberAdvice } from "./advice.ts";
import { silent } from "./cluster-checks.ts";
import { type Finding, found, unchecked } from "./finding.ts";

const ATTEMPTS = 4;
const PAUSE_MS = 300;
const HASH_MS = 300_000;

type Named = Pick<Member, "id" | "name">;
type Voter = ReturnType<typeof membersUp>[number];

export interface DataOptions {
  advice: MemberAdvice;
  /** Use etcd's hashes at any size. They cover the keys' history too. */
  hash: boolean;
  signal: AbortSignal;
  progress: Progress;
}

/** Whether the check has so much to read that etcd would notice. */
export function hasLargeData(view: ClusterView): boolean {
  return membersUp(view).some(hashStalls);
}

/** Compares the voters' data at one revision. Learners refuse to be hashed. */
export async function checkData(view: ClusterView, options: DataOptions): Promise<Finding[]> {
  const voters = view.members.filter((member) => !member.learner && member.started);
  const absent = voters.filter((member) => !member.up).map((member) => silent("the data", member));
  const up = membersUp(view);
  // Under CORRUPT no write can be held up, and it was a hash that raised the alarm.
  const hash = options.hash || !hasLargeData(view) || alarmedIds(view.alarms, "CORRUPT").length > 0;
  const findings = up.length < 2 ? [] : await compareVoters(up, { ...options, hash }).catch((error) => {
    if (!isKind(error, "denied")) throw error;
    return [unchecked("the members' data", messageOf(error), "run doctor as etcd's root user")];
  });
  return [...findings, ...absent];
}

async function compareVoters(up: Voter[], options: DataOptions): Promise<Finding[]> {
  let suspected = false;
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    if (attempt > 0) await sleep(PAUSE_MS, options.signal);
    const findings = await compareOnce(up, options);
    // The cure is drastic, and a compaction that is under way can disturb one comparison.
    if (findings && (findings.length === 0 || suspected)) return findings;
    suspected ||= findings !== undefined;
  }
  const why = "the members were never at one revision and compacted alike";
  return [unchecked("the members' data", why, 'run doctor again; if this stays, compare "etcdctl endpoint hashkv"')];
}

async function compareOnce(up: Voter[], options: DataOptions): Promise<Finding[] | undefined> {
  const { advice, signal } = options;
  const revisions = (): Promise<number[]> =>
    Promise.all(up.map(async ({ client }) => (await range(client, { key: HEALTH_KEY }, { signal })).header.revision));
  const reached = Math.max(...await revisions());
  // These reads start after that revision was seen, so a sound member cannot answer with an earlier one.
  const later = await revisions();
  const behind = up.flatMap((member, index) =>
    later[index] >= reached ? [] : found(
      `the data differs: ${memberLabel(member)} is at revision ${later[index]} after another member reached ${reached}`,
      `take a snapshot of each member, and replace the one that differs from the rest with ${advice.replace()}`,
      member.id,
    )
  );
  if (behind.length > 0) return behind;
  const compareAt = async (revision: number): Promise<Finding[] | undefined> =>
    compareHashes(await (options.hash ? hashInTurn : sumAtOnce)(up, revision, options), advice);
  const findings = await compareAt(reached).catch((error) => {
    if (!wasCompacted(error) && !wasCompacted(error?.cause)) throw error;
  });
  // At the very revision that it was compacted to, etcd gives no hash, or one from a cache that a restart empties.
  return findings ?? (options.hash ? await compareAt(0) : undefined);
}

/** A member applies no write while it hashes, so they take turns. */
async function hashInTurn(up: Voter[], revision: number, options: DataOptions): Promise<(Named & DataHash)[]> {
  const { signal, progress } = options;
  const hashes: (Named & DataHash)[] = [];
  for (const { id, name, client } of up) {
    progress.show(`hashing the data of member ${hashes.length + 1} of ${up.length}`);
    hashes.push({ id, name, ...await hashData(client, revision, { signal, timeoutMs: HASH_MS }) });
  }
  return hashes;
}

/** The sums leave history out, so it does not matter how far each member is compacted. */
async function sumAtOnce(up: Voter[], revision: number, options: DataOptions): Promise<(Named & DataHash)[]> {
  using reading = scope(options.signal);
  const read = up.map(() => 0);
  return await Promise.all(up.map(async ({ id, name, client }, index) => {
    const hash = await sumKeys(client, revision, reading.signal, (keys) => {
      read[index] = keys;
      options.progress.show(`compared ${plural(Math.min(...read), "key")} on ${up.length} members`);
    });
    return { id, name, hash, revision, compactRevision: 0 };
  }));
}

/** Undefined when the hashes cover different revisions, and so prove nothing. */
export function compareHashes(hashes: (Named & DataHash)[], advice: MemberAdvice = adviceFor()): Finding[] | undefined {
  const [{ revision, compactRevision }] = hashes;
  if (hashes.some((other) => other.revision !== revision || other.compactRevision !== compactRevision)) {
    return undefined;
  }
  const groups = [...Map.groupBy(hashes, ({ hash }) => hash).values()].sort((a, b) => b.length - a.length);
  const names = (group: Named[]): string => group.map(memberLabel).join(", ");
  if (groups.length === 1) return [];
  if (2 * groups[0].length <= hashes.length) {
    return [found(
      `at revision ${revision} the data differs, and no majority agrees: ${groups.map(names).join(" against ")}`,
      'bring back every voter, and run doctor again. Only if no majority agrees then, keep a copy of each with "etcdctl ' +
        'snapshot save", and restore the cluster from the one that you trust',
    )];
  }
  return groups.slice(1).flat().map((member) =>
    found(
      `at revision ${revision} the data of ${memberLabel(member)} differs from that of ${names(groups[0])}`,
      `stop it, keep a copy of its data folder, and replace it with ${advice.replace(member.id)}`,
      member.id,
    )
  );
}
