import { type ClusterView, membersUp } from "../cluster/view.ts";
import { isKind, messageOf } from "../core/errors.ts";
import { type Member, memberLabel } from "../core/member.ts";
import { etcdSaid } from "../etcd/errors.ts";
import { range } from "../etcd/kv.ts";
import { type DataHash, hashData } from "../etcd/maintenance.ts";
import { HEALTH_KEY } from "../etcd/status.ts";
import { sleep } from "../sys/time.ts";
import { adviceFor, type MemberAdvice } from "./advice.ts";
import { silent } from "./cluster-checks.ts";
import type { TimeLeft } from "./examine.ts";
import { type Finding, found, unchecked } from "./finding.ts";

const ATTEMPTS = 4;
const PAUSE_MS = 300;

type Named = Pick<Member, "id" | "name">;
type Voter = ReturnType<typeof membersUp>[number];

/** Compares the voters' data at one revision. Learners refuse to be hashed. */
export async function checkData(view: ClusterView, advice: MemberAdvice, time: TimeLeft): Promise<Finding[]> {
  const voters = view.members.filter((member) => !member.learner && member.started);
  const absent = voters.filter((member) => !member.up).map((member) => silent("the data", member));
  const up = membersUp(view);
  const findings = up.length < 2 ? [] : await compareVoters(up, advice, time).catch((error) => {
    if (!isKind(error, "denied")) throw error;
    return [unchecked("the members' data", messageOf(error), "run doctor as etcd's root user")];
  });
  return [...findings, ...absent];
}

async function compareVoters(up: Voter[], advice: MemberAdvice, time: TimeLeft): Promise<Finding[]> {
  let suspected = false;
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    if (attempt > 0) await sleep(PAUSE_MS, time.signal);
    const findings = await compareOnce(up, advice, time);
    // The cure is drastic, and a compaction that is under way can disturb one comparison.
    if (findings && (findings.length === 0 || suspected)) return findings;
    suspected ||= findings !== undefined;
  }
  const why = "the members were never at one revision and compacted alike";
  return [unchecked("the members' data", why, 'run doctor again; if this stays, compare "etcdctl endpoint hashkv"')];
}

async function compareOnce(up: Voter[], advice: MemberAdvice, time: TimeLeft): Promise<Finding[] | undefined> {
  const { signal } = time;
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
    compareHashes(await hashInTurn(up, revision, time), advice);
  const findings = await compareAt(reached).catch((error) => {
    if (!etcdSaid(error, "has been compacted")) throw error;
  });
  // At the very revision that it was compacted to, etcd refuses, or answers from a cache that a restart empties.
  return findings ?? await compareAt(0);
}

/** A member applies no write while it hashes. So they take turns, unless the deadline leaves no time for that. */
async function hashInTurn(up: Voter[], revision: number, time: TimeLeft): Promise<(Named & DataHash)[]> {
  const hashOf = async ({ id, name, client }: Voter): Promise<Named & DataHash> => (
    { id, name, ...await hashData(client, revision, { signal: time.signal, timeoutMs: 0 }) }
  );
  const hashes: (Named & DataHash)[] = [];
  for (let lastMs = 0; hashes.length < up.length;) {
    const left = up.slice(hashes.length);
    const startedAt = performance.now();
    hashes.push(...await Promise.all((left.length * lastMs > time.remainingMs ? left : left.slice(0, 1)).map(hashOf)));
    lastMs = performance.now() - startedAt;
  }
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
