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
  /** As it is saved, even where the node's own copy runs. */
  program: string;
  /** Why that copy runs, if it does. */
  heldBack?: string;
  /** The address that it listens on. */
  bindIp?: string;
  /** It has read a CA with corrected dates too. */
  redated?: boolean;
  /** The change that it was started to try. */
  changeId?: string;
  etcdVersion?: string;
  /** The CAs that it read. */
  trusts: string[];
}

export function childKeyOf({ flags, secrets: { datastore } }: Configuration): string {
  return digestOf({ flags: childFlags(flags), secrets: { datastore } });
}

/** A child that does not fit is stopped. `key` is that of the settings that are to run now, and `ips` what their address means. */
export function childFits(record: LaunchRecord, key: string, trial: Trial | undefined, ips: string[]): boolean {
  if (record.key !== key || (record.bindIp !== undefined && !ips.includes(record.bindIp))) return false;
  if (!trial?.restartsChild) return true;
  const startedForTrial = record.changeId === trial.change.id;
  return trial.failure === undefined ? startedForTrial : !startedForTrial;
}

/** The node died after it had its turn, and before it stopped the child. That turn may be stale by now. */
export function trialNeverBegan(record: LaunchRecord, { trial }: SavedState): boolean {
  return trial !== undefined && trial.restartsChild && trial.failure === undefined &&
    record.changeId !== trial.change.id;
}

/** Not an etcd whose data has gone from under it, nor one whose data the start rule may move aside. */
export function mayTakeOver({ phase, mayRejoin, unfit }: SavedState, role: string, hasData: boolean): boolean {
  return phase.name !== "left" && (role === "kine" || (role === "etcd" && hasData && !mayRejoin && !unfit));
}

/** Why a session ends. Of two, the later one in this list wins. */
export const SESSION_ENDINGS = ["settings", "reload", "new-unit", "pause", "stop"] as const;
export type SessionEnding = typeof SESSION_ENDINGS[number];

/** Only a stop and a reset end the child with the session. After an error, which has no `ending`, it runs on too. */
export function outlivesSession(ending: SessionEnding | undefined): boolean {
  return ending !== "pause" && ending !== "stop";
}

/** For a child that still runs when its rounds have ended. Before the end of the session, the round rule has asked. */
export function fateOfChild(fits: boolean, session?: { ending?: SessionEnding }): "leave" | "stop" | "stop-gently" {
  if (!fits || !session) return "stop";
  return outlivesSession(session.ending) ? "leave" : "stop-gently";
}

/** What an error before etcd's start means: the node's end, a failed start, or something to wait out. */
export function judgeStartError(cause: "refusal" | "program" | "usage" | "other", mayServe: boolean): StartVerdict {
  if (cause === "refusal") return "fatal";
  // The proxy goes on serving the other members.
  if (cause === "usage") return mayServe ? "failure" : "fatal";
  return cause === "program" ? "failure" : "wait";
}

export type StartVerdict = "fatal" | "failure" | "wait";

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
