import { type ClusterView, membersUp } from "../cluster/view.ts";
import { isKind, messageOf } from "../core/errors.ts";
import { type Member, memberLabel } from "../core/member.ts";
import { etcdSaid } from "../etcd/errors.ts";
import { range } from "../etcd/kv.ts";
import { type DataHash, hashData } from "../etcd/maintenance.ts";
import { HEALTH_KEY } from "../etcd/status.ts";
import { sleep } from "../sys/time.ts";
import { silent } from "./cluster-checks.ts";
import { type Finding, found, unchecked } from "./finding.ts";

const ATTEMPTS = 4;
const PAUSE_MS = 300;

type Named = Pick<Member, "id" | "name">;
type Voter = ReturnType<typeof membersUp>[number];

/** Compares the voters' data at one revision. Learners refuse to be hashed. */
export async function checkData(view: ClusterView, signal: AbortSignal): Promise<Finding[]> {
  const voters = view.members.filter((member) => !member.learner && member.started);
  const absent = voters.filter((member) => !member.up).map((member) => silent("the data", member));
  const up = membersUp(view);
  const findings = up.length < 2 ? [] : await compareVoters(up, signal).catch((error) => {
    if (!isKind(error, "denied")) throw error;
    return [unchecked("the members' data", messageOf(error), "run doctor as etcd's root user")];
  });
  return [...findings, ...absent];
}

async function compareVoters(up: Voter[], signal: AbortSignal): Promise<Finding[]> {
  let suspected = false;
  for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
    if (attempt > 0) await sleep(PAUSE_MS, signal);
    const findings = await compareOnce(up, signal);
    // The cure is drastic, and a compaction that is under way can disturb one comparison.
    if (findings && (findings.length === 0 || suspected)) return findings;
    suspected ||= findings !== undefined;
  }
  const why = "the members were never at one revision and compacted alike";
  return [unchecked("the members' data", why, 'run doctor again; if this stays, compare "etcdctl endpoint hashkv"')];
}

async function compareOnce(up: Voter[], signal: AbortSignal): Promise<Finding[] | undefined> {
  const revisions = (): Promise<number[]> =>
    Promise.all(up.map(async ({ client }) => (await range(client, { key: HEALTH_KEY }, { signal })).header.revision));
  const reached = Math.max(...await revisions());
  // These reads start after that revision was seen, so a sound member cannot answer with an earlier one.
  const later = await revisions();
  const behind = up.flatMap((member, index) =>
    later[index] >= reached ? [] : found(
      `the data differs: ${memberLabel(member)} is at revision ${later[index]} after another member reached ${reached}`,
      'take a snapshot of each member, and replace the one that differs from the rest with "quorate member replace"',
      member.id,
    )
  );
  if (behind.length > 0) return behind;
  const hashAt = (revision: number): Promise<(Named & DataHash)[]> =>
    Promise.all(up.map(async ({ id, name, client }) => (
      { id, name, ...await hashData(client, revision, { signal, timeoutMs: 0 }) }
    )));
  const findings = await hashAt(reached).then(compareHashes, (error) => {
    if (!etcdSaid(error, "has been compacted")) throw error;
  });
  // At the very revision that it was compacted to, etcd refuses, or answers from a cache that a restart empties.
  return findings ?? compareHashes(await hashAt(0));
}

/** Undefined when the hashes cover different revisions, and so prove nothing. */
export function compareHashes(hashes: (Named & DataHash)[]): Finding[] | undefined {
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
      "take a snapshot of each member before anything else, and restore the cluster from the one that you trust",
    )];
  }
  return groups.slice(1).flat().map((member) =>
    found(
      `at revision ${revision} the data of ${memberLabel(member)} differs from that of ${names(groups[0])}`,
      `stop it, keep a copy of its data folder, and replace it with "quorate member replace ${member.id}"`,
      member.id,
    )
  );
}
