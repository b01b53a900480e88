// Gathers the proofs that rules/damage.ts asks for, from the ways in which etcd ends.
import { BoltReader } from "../../../backup/format/bolt.ts";
import { checkDatabase } from "../../../backup/format/contents.ts";
import { Damage, pagedSource } from "../../../backup/format/source.ts";
import { messageOf } from "../../../core/errors.ts";
import { isAtLeast } from "../../../core/etcd-version.ts";
import { tryParseJson, valueAt } from "../../../core/json.ts";
import type { DataHash } from "../../../etcd/maintenance.ts";
import type { LocalNode } from "../../local/local-node.ts";
import { hasOtherCause, isSignOfDamage, PROOFS_OF_DAMAGE } from "../../rules/damage.ts";
import { markOutvoted, voteOnHash } from "./vote.ts";

/** After this, etcd is tried again, since the operator may have mended its files. */
const VERDICT_MS = 30_000;
const CRASH = /panic|fatal error|SIGBUS|SIGSEGV/;
const UNCOMPARED = /"msg":"(found different compact revision|cannot fetch hash|failed hash kv request)/;

export class DamageTracker {
  #signs = 0;
  #sign?: { why: string; at: number };
  #lostVotes = 0;
  /** The last vote has found it among the majority. */
  #cleared = false;
  /** Of this run's initial check: etcd's own hash if a peer had another, and whether a peer gave none. */
  #differing?: DataHash;
  #uncompared = false;
  /** Before 3.6 the check asks only the members in the log's snapshot, and passes if there are none. */
  #membersRecovered = 0;
  /** The check was asked for, and the log has shown no result, as with a `--log-level` that hides it. */
  #unanswered = false;

  constructor(readonly node: LocalNode) {}

  get foundDifference(): boolean {
    return this.#differing !== undefined;
  }

  /** For the start rule. */
  get damage(): string | undefined {
    const fresh = this.#sign && performance.now() - this.#sign.at < VERDICT_MS;
    return fresh && this.#signs >= PROOFS_OF_DAMAGE ? this.#sign!.why : undefined;
  }

  /**
   * Says whether etcd is to make its initial check. Without a quorum, that would wait 7 s for each peer that is starting
   * too, so the node compares the data itself once it serves.
   */
  beginRun(onOwnData: boolean, quorum: boolean, version: string): boolean {
    const check = onOwnData && quorum && !this.#cleared && !this.#unanswered;
    this.node.dataComparedAt = onOwnData && !this.#cleared ? undefined : performance.now();
    [this.#differing, this.#uncompared, this.#unanswered] = [undefined, false, check];
    this.#membersRecovered = isAtLeast(version, "3.6") ? Infinity : 0;
    if (!onOwnData) [this.#signs, this.#lostVotes] = [0, 0];
    this.#cleared = false;
    return check;
  }

  /** Takes each line of etcd's log. */
  read(line: string): void {
    this.#uncompared ||= UNCOMPARED.test(line);
    if (line.includes('"msg":"recovered/added member from store"')) this.#membersRecovered++;
    if (line.includes('"msg":"initial corruption checking passed')) {
      [this.#lostVotes, this.#unanswered] = [0, false];
      if (!this.#uncompared && this.#membersRecovered > 1) this.node.dataComparedAt = performance.now();
    }
    if (!line.includes('"msg":"found different hash values from remote peer"')) return;
    const number = (name: string): number => Number(valueAt(tryParseJson(line), `local-member-${name}`));
    this.#differing = {
      hash: number("hash"),
      revision: number("revision"),
      compactRevision: number("compact-revision"),
    };
  }

  /** `exits` counts the failures in a row. */
  async judgeExit(failure: string, exits: number, signal: AbortSignal): Promise<void> {
    try {
      if (this.#differing) return await this.#vote(this.#differing, signal);
      const why = isSignOfDamage(failure) ? failure : await this.#readData(failure, signal);
      this.#signs = why === undefined ? 0 : Math.min(exits, this.#signs + 1);
      this.#sign = why === undefined ? undefined : { why, at: performance.now() };
    } catch (error) {
      if (!signal.aborted) this.node.log.warn(`cannot tell whether the data is damaged: ${messageOf(error)}`);
    }
  }

  /** The initial check fails when any peer differs, which says nothing of whose data is wrong. */
  async #vote(own: DataHash, signal: AbortSignal): Promise<void> {
    this.#unanswered = false;
    const { verdict, why } = await voteOnHash(this.node, own, signal);
    this.#lostVotes = verdict === "outvoted" ? this.#lostVotes + 1 : 0;
    this.#cleared = verdict === "sound";
    if (this.#lostVotes >= PROOFS_OF_DAMAGE) await markOutvoted(this.node, why);
    else this.node.log.warn(why);
  }

  /** etcd crashes on an empty log, and bbolt on a bad page, with no word of the cause. */
  async #readData(failure: string, signal: AbortSignal): Promise<string | undefined> {
    if (!CRASH.test(failure) || hasOtherCause(failure)) return undefined;
    if (!await this.node.store.dataOwner()) return `${failure}, and its log names no member`;
    using file = await Deno.open(this.node.store.pathOf("database"));
    try {
      await checkDatabase(await BoltReader.open(await pagedSource(file, signal)));
    } catch (error) {
      if (!(error instanceof Damage)) throw error;
      return `${failure}, and its database cannot be read through`;
    }
  }
}
