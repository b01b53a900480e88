// Compares a snapshot with what another member holds. A checksum cannot show that its donor's data was damaged already.
import { type ClusterView, membersUp } from "../../cluster/view.ts";
import { QuorateError } from "../../core/errors.ts";
import { KeyTable } from "../../core/key-table.ts";
import { memberLabel } from "../../core/member.ts";
import { plural } from "../../core/text.ts";
import { fingerprintOf, sumKeys } from "../../etcd/key-sum.ts";
import type { Reporting } from "../../sys/log.ts";
import type { KeyChange } from "../format/keys.ts";

/** The snapshot's keys are not those of any other member. */
export class Disowned extends QuorateError {}
/** No member could be read to the end, as when a compaction has passed the snapshot's revision. */
export class Uncompared extends QuorateError {}

/** The sum of the fingerprints of the keys that exist after a snapshot's changes. */
export class KeysDigest {
  sum = 0;
  readonly #latest = new KeyTable();

  /** Oldest first. */
  apply(change: KeyChange): void {
    const print = change.deleted ? 0 : fingerprintOf(change);
    this.sum = (this.sum + print - this.#latest.replace(change.key, print, change.deleted).liveBytes) >>> 0;
  }
}

interface Evidence {
  view: ClusterView;
  donorId: string;
  revision: number;
  sum: number;
}

/** One voter that agrees is enough, since two are not damaged alike. With no other voter up, it passes. */
export async function requireWitness({ view, donorId, revision, sum }: Evidence, reporting: Reporting): Promise<void> {
  const { log, signal, progress } = reporting;
  const show = (keys: number): void => progress.show(`compared ${plural(keys, "key")} with another member`);
  const witnesses = membersUp(view).filter(({ id, learner, direct }) => id !== donorId && !learner && direct)
    .sort((a, b) => +(a.id === view.leaderId) - +(b.id === view.leaderId));
  const differing: string[] = [];
  let failure: QuorateError | undefined;
  for (const witness of witnesses) {
    try {
      if (await sumKeys(witness.client, revision, signal, show) === sum) {
        if (differing.length > 0) log.warn(`the data of ${differing.join(", ")} differs; run "quorate doctor"`);
        return;
      }
      differing.push(memberLabel(witness));
    } catch (error) {
      signal.throwIfAborted();
      if (!(error instanceof QuorateError)) throw error;
      failure = error;
    }
  }
  if (differing.length > 0) {
    throw new Disowned("failed", `at revision ${revision} its keys differ from those of ${differing.join(", ")}`);
  }
  if (failure) {
    throw new Uncompared("failed", `it could not be compared with another member (${failure.message})`, {
      cause: failure.cause,
    });
  }
}
