// Whether a running etcd or kine may go on, and what follows when one has ended.
import { childFlags } from "./flags.ts";
import { type Configuration, digestOf, type SavedState, type Trial } from "./state.ts";

const FAILED_AFTER_EXITS = 3;
/** A run this long has worked. */
const STEADY_MS = 60_000;
const MAX_FRESH_JOINS = 3;

/** The child carries this in its environment, so that the node's next process knows what it has found. */
export interface LaunchRecord {
  /** A digest of the settings that it was started with. */
  key: string;
  program: string;
  /** The change that it was started to try. */
  changeId?: string;
  etcdVersion?: string;
  /** The CAs that it read. */
  trusts: string[];
}

export function childKeyOf({ flags, secrets: { datastore } }: Configuration): string {
  return digestOf({ flags: childFlags(flags), secrets: { datastore } });
}

/** A child that does not fit is stopped. `key` is that of the settings that are to run now. */
export function childFits(record: LaunchRecord, key: string, trial: Trial | undefined): boolean {
  if (record.key !== key) return false;
  if (!trial?.restartsChild) return true;
  const startedForTrial = record.changeId === trial.change.id;
  return trial.failure === undefined ? startedForTrial : !startedForTrial;
}

/** The node died after it had its turn, and before it stopped the child. That turn may be stale by now. */
export function trialNeverBegan(record: LaunchRecord, { trial }: SavedState): boolean {
  return trial !== undefined && trial.restartsChild && trial.failure === undefined &&
    record.changeId !== trial.change.id;
}

/** An etcd whose data has gone from under it is not taken over. */
export function mayTakeOver({ phase }: SavedState, role: string, hasData: boolean): boolean {
  return phase.name !== "left" && (role === "kine" || (role === "etcd" && hasData));
}

/** How many times in a row it has now ended. */
export function countExit(exits: number, ranMs: number): number {
  return ranMs > STEADY_MS ? 1 : exits + 1;
}

export function isFailing(exits: number): boolean {
  return exits >= FAILED_AFTER_EXITS;
}

/** etcd cannot always restart a learner that was killed early. Nothing is lost by joining afresh. */
export function joinsAfresh({ phase }: SavedState, freshJoins: number): boolean {
  return phase.name === "joining" && freshJoins < MAX_FRESH_JOINS;
}
