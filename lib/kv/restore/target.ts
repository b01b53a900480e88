// The cluster's side of a restore: look at a batch of keys, and write only over what was looked at.
import type { Buffer } from "node:buffer";
import type { Cluster } from "../../cluster/cluster.ts";
import { QuorateError } from "../../core/errors.ts";
import { formatSize } from "../../core/units.ts";
import { etcdSaid, outcomeUnknown } from "../../etcd/errors.ts";
import { type KeyValue, lastChangedAt, txn, wasCompacted } from "../../etcd/kv.ts";
import { oldGarbageCounter } from "../../sys/garbage.ts";
import { quoteKey } from "../escape.ts";
import { type Fate, fateOf, isReserved, isWrite, requestBytes, type SavedKey } from "./rule.ts";

const MAX_RACES = 20;

export interface Verdict {
  kv: SavedKey;
  fate: Fate;
  /** The present key's modification revision when it was judged; 0 if it was absent. */
  seenAt: number;
}

export class RestoreTarget {
  readonly #leases = new Map<string, Promise<boolean>>();
  readonly #countSent = oldGarbageCounter();
  /** Reading at the first revision also shows a key that has been deleted since, until a compaction takes it. */
  #lookAt?: number;
  /** A write was sent, and has had no answer. */
  inDoubt = false;

  constructor(readonly cluster: Cluster, readonly terms: { overwrite: boolean; beganAt: number }) {
    this.#lookAt = terms.beganAt;
  }

  /** From now on, a key that was deleted after the command began counts as missing. */
  acceptDeletions(): void {
    this.#lookAt = undefined;
  }

  async judge(batch: SavedKey[]): Promise<Verdict[]> {
    const keys = batch.map(({ key }) => key).filter((key) => !isReserved(key));
    const found = await this.#read(keys, this.#lookAt).catch((error) => {
      if (!wasCompacted(error)) throw error;
      return this.#read(keys, this.#lookAt = undefined);
    });
    let next = 0;
    const verdicts = batch.map((kv): Verdict => {
      if (isReserved(kv.key)) return { kv, fate: "reserved", seenAt: 0 };
      const present = found[next++];
      return { kv, fate: fateOf(kv, present, this.terms), seenAt: present?.modRevision ?? 0 };
    });
    await this.#dropLeaseless(verdicts);
    return verdicts;
  }

  /**
   * Carries the verdicts out, and corrects those of the keys that it could not take. `afterRace` may then correct
   * others, before the rest is sent again.
   */
  async write(verdicts: Verdict[], afterRace: () => Promise<void>): Promise<void> {
    let pending = verdicts;
    for (let races = 0; (pending = pending.filter(({ fate }) => isWrite(fate))).length > 0;) {
      const before = pending.length;
      try {
        if (await this.#send(pending)) return;
        pending = await this.#untouched(pending);
      } catch (error) {
        if (isTooMuch(error)) return await this.#writeInHalves(pending, afterRace, error);
        if (!etcdSaid(error, "lease not found")) throw error;
        this.inDoubt = false;
        this.#leases.clear();
        await this.#dropLeaseless(pending);
      }
      await afterRace();
      if (pending.filter(({ fate }) => isWrite(fate)).length === before && ++races === MAX_RACES) {
        throw new QuorateError(
          "refused",
          `the keys from ${quoteKey(pending[0].kv.key)} on keep changing; stop their writer first`,
        );
      }
    }
  }

  /** The guards make it safe to send again after a lost reply: if the first was applied, the second fails them. */
  async #send(verdicts: Verdict[]): Promise<boolean> {
    const request = {
      when: verdicts.map(({ kv, seenAt }) => lastChangedAt(kv.key, seenAt)),
      then: verdicts.map(({ kv: { key, value, lease } }) => ({ put: { key, value, lease } })),
    };
    const { succeeded } = await this.cluster.call((client) =>
      txn(client, request, this.cluster.longCall).catch((error) => {
        this.inDoubt ||= outcomeUnknown(error) || this.cluster.signal.aborted;
        throw error;
      })
    );
    if (succeeded) this.inDoubt = false;
    for (const { kv } of verdicts) this.#countSent(requestBytes(kv.key.length, kv.value.length));
    return succeeded;
  }

  /** After a guard has failed: those that are still as they were judged. */
  async #untouched(verdicts: Verdict[]): Promise<Verdict[]> {
    const found = await this.#read(verdicts.map(({ kv }) => kv.key));
    const mayBeOurs = this.inDoubt;
    this.inDoubt = false;
    return verdicts.filter((verdict, index) => {
      const present = found[index];
      if ((present?.modRevision ?? 0) === verdict.seenAt) return true;
      if (!present?.value.equals(verdict.kv.value)) verdict.fate = "changed";
      else if (!mayBeOurs) verdict.fate = "same";
      return false;
    });
  }

  /** For an etcd whose limits are below the defaults. */
  async #writeInHalves(verdicts: Verdict[], afterRace: () => Promise<void>, cause: unknown): Promise<void> {
    if (verdicts.length === 1) {
      const { key, value } = verdicts[0].kv;
      const message = `the value of ${quoteKey(key)}, ${formatSize(value.length)}, is over etcd's --max-request-bytes`;
      throw new QuorateError("failed", message, { cause });
    }
    for (const half of halves(verdicts)) await this.write(half, afterRace);
  }

  async #read(keys: Buffer[], revision?: number): Promise<(KeyValue | undefined)[]> {
    if (keys.length === 0) return [];
    const request = { then: keys.map((key) => ({ get: { key, revision } })) };
    const call = { ...this.cluster.longCall, requireLeader: true };
    try {
      return (await this.cluster.call((client) => txn(client, request, call))).results.map(({ range }) =>
        range!.kvs[0]
      );
    } catch (error) {
      if (!isTooMuch(error) || keys.length === 1) throw error;
      const [first, second] = halves(keys);
      return [...await this.#read(first, revision), ...await this.#read(second, revision)];
    }
  }

  /** Without its lease, a lock or an Event would never expire. */
  async #dropLeaseless(verdicts: Verdict[]): Promise<void> {
    await Promise.all(verdicts.map(async (verdict) => {
      const { lease } = verdict.kv;
      if (lease !== undefined && isWrite(verdict.fate) && !await this.#isAlive(lease)) verdict.fate = "leaseGone";
    }));
  }

  #isAlive(ID: string): Promise<boolean> {
    const alive = this.#leases.get(ID) ??
      this.cluster.call((client) => client.rpc(this.cluster.longCall).lease.leaseTimeToLive({ ID }))
        .then(({ TTL }) => Number(TTL) >= 0);
    this.#leases.set(ID, alive);
    return alive;
  }
}

function isTooMuch(error: unknown): boolean {
  return etcdSaid(error, "too many operations", "request is too large", "larger than max");
}

function halves<T>(items: T[]): T[][] {
  return [items.slice(0, items.length >> 1), items.slice(items.length >> 1)];
}
