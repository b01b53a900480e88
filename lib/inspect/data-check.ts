import { type ClusterView, membersUp } from "../cluster/view.ts";
import { isKind, messageOf } from "../core/errors.ts";
import { type Member, memberLabel } from "../core/member.ts";
import { etcdSaid } from "../etcd/errors.ts";
import { range } from "../etcd/kv.ts";
import { type DataHash, hashData, hashStalls } from "../etcd/maintenance.ts";
import { alarmedIds, HEALTH_KEY } from "../etcd/status.ts";
import { sleep } from "../sys/time.ts";
import { adviceFor, type MemberAdvice } from "./advice.ts";
import { silent } from "./cluster-checks.ts";
import { type CheckOutcome, type Finding, found, unchecked } from "./finding.ts";

const ATTEMPTS = 4;
const PAUSE_MS = 300;
const TOO_LARGE = "the members' data was not compared, since a hash of this much data holds up a member's writes; " +
  'run "quorate doctor --hash" at a quiet time';

type Named = Pick<Member, "id" | "name">;
type Voter = ReturnType<typeof membersUp>[number];
/** A member applies no write while it hashes. So they take turns, unless the cluster takes no writes anyway. */
type Hashing = "none" | "in-turn" | "at-once";

export interface DataOptions {
  advice: MemberAdvice;
  /** The operator accepts that writes wait or fail meanwhile. */
  hash: boolean;
  signal: AbortSignal;
}

/**
 * Compares the voters' data at one revision, unless that would stall their clients. Reading the keys instead is no
 * safer: etcd exits at a record that it cannot decode. Learners refuse to be hashed.
 */
export async function checkData(view: ClusterView, options: DataOptions): Promise<CheckOutcome> {
  const voters = view.members.filter((member) => !member.learner && member.started);
  const absent = voters.filter((member) => !member.up).map((member) => silent("the data", member));
  const up = membersUp(view);
  if (up.length < 2) return { findings: absent };
  // A user who is denied the status is denied the hash too, which is the finding.
  const large = up.filter((member) => hashStalls(member) && member.statusError?.kind !== "denied");
  const corrupt = alarmedIds(view.alarms, "CORRUPT").length > 0;
  const hashing = corrupt ? "at-once" : options.hash || large.length === 0 ? "in-turn" : "none";
  const differences = await compareVoters(up, hashing, options).catch((error) => {
    if (!isKind(error, "denied")) throw error;
    return [unchecked("the members' data", messageOf(error), "run doctor as etcd's root user")];
  });
  const findings = [...differences, ...absent];
  if (hashing !== "none") return { findings };
  findings.push(...large.filter(({ status }) => !status).map((member) => silent("the data", member)));
  const warnings = large.some(({ status }) => status) ? [TOO_LARGE] : [];
  return { findings, warnings, skipped: findings.length === 0 };
}

async function compareVoters(up: Voter[], hashing: Hashing, options: DataOptions): Promise<Finding[]> {
  let suspected = false;
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    if (attempt > 0) await sleep(PAUSE_MS, options.signal);
    const findings = await compareOnce(up, hashing, options);
    // The cure is drastic, and a compaction that is under way can disturb one comparison.
    if (findings && (findings.length === 0 || suspected)) return findings;
    suspected ||= findings !== undefined;
  }
  const why = "the members were never at one revision and compacted alike";
  return [unchecked("the members' data", why, 'run doctor again; if this stays, compare "etcdctl endpoint hashkv"')];
}

async function compareOnce(
  up: Voter[],
  hashing: Hashing,
  { advice, signal }: DataOptions,
): Promise<Finding[] | undefined> {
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
  if (behind.length > 0 || hashing === "none") return behind;
  const compareAt = async (revision: number): Promise<Finding[] | undefined> =>
    compareHashes(await hashAll(up, revision, hashing, signal), advice);
  const findings = await compareAt(reached).catch((error) => {
    if (!etcdSaid(error, "has been compacted")) throw error;
  });
  // At the very revision that it was compacted to, etcd refuses, or answers from a cache that a restart empties.
  return findings ?? await compareAt(0);
}

async function hashAll(
  up: Voter[],
  revision: number,
  hashing: Hashing,
  signal: AbortSignal,
): Promise<(Named & DataHash)[]> {
  const hashOf = async ({ id, name, client }: Voter): Promise<Named & DataHash> => (
    { id, name, ...await hashData(client, revision, { signal, timeoutMs: 0 }) }
  );
  if (hashing === "at-once") return await Promise.all(up.map(hashOf));
  const hashes: (Named & DataHash)[] = [];
  for (const member of up) hashes.push(await hashOf(member));
  return hashes;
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
      'bring back every voter, and run this check again. Only if no majority agrees then, keep a copy of each with "etcdctl ' +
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
