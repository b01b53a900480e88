// When new settings or a new program are taken, how they are tried, and when the old ones come back.
import { isAtLeast } from "../../core/etcd-version.ts";
import { withoutEtcdFlags } from "./flags.ts";
import { type ChangeRequest, type Configuration, digestOf, type SavedState, type Trial } from "./state.ts";

/** A member that is down for less may be waiting out an election, and still needs its turn. */
const MEMBER_DOWN_MS = 20_000;

/** What a request names as the settings that it was made against. A secret's file may be what it is to mend. */
export function basisOf(flags: string[]): string {
  return digestOf({ flags, secrets: {} });
}

export function whyNotAccept({ flags, trial }: SavedState, request: ChangeRequest): string | undefined {
  if (request.basis !== basisOf(flags)) return "the node's settings have changed meanwhile; run this again";
  if (trial && trial.failure === undefined) return "the node is trying another change; run this again once it serves";
}

/** The proxy, the supervisor and the backups start afresh for any change that is not etcd's alone, or the token's. */
export function restartsServices(from: Configuration, to: Configuration): boolean {
  const [before, after] = [from, to].map(({ flags, secrets }) =>
    digestOf({ flags: withoutEtcdFlags(flags), secrets: { ...secrets, token: undefined } })
  );
  return before !== after;
}

export interface ChangeFacts {
  request: ChangeRequest;
  role: "etcd" | "proxy" | "kine";
  changesRole: boolean;
  /** The request would give etcd or kine other arguments. */
  changesChild: boolean;
  /**
   * - sound: it serves, or its member is up in a quorum and has settled after its start.
   * - unsure: its etcd runs, and has been neither sound nor down for long.
   * - stopped: its child is between two runs, and may well serve again.
   * - down: it does not serve.
   * - failing: its etcd keeps ending.
   */
  condition: "sound" | "unsure" | "stopped" | "down" | "failing";
}

/** While etcd runs. `downForMs` counts from the first of the looks that have not found its member up. */
export function conditionOfMember(downForMs: number | undefined, settled: boolean): ChangeFacts["condition"] {
  if (downForMs === undefined) return settled ? "sound" : "unsure";
  return downForMs > MEMBER_DOWN_MS ? "down" : "unsure";
}

/** While no child runs. `hasStore`: etcd has data, or kine has served. */
export function conditionBetweenRuns(
  { phase }: SavedState,
  hasStore: boolean,
  failing: boolean,
): ChangeFacts["condition"] {
  if (failing) return "failing";
  return phase.name === "member" && hasStore ? "stopped" : "down";
}

export type ChangeStep =
  | { step: "wait" }
  | { step: "refuse"; why: string }
  /** With no way back, since the old settings do not serve either. */
  | { step: "save" }
  | { step: "try"; takesTurn: boolean; restartsChild: boolean };

export function decideChange({ request, role, changesRole, changesChild, condition }: ChangeFacts): ChangeStep {
  if (request.program !== undefined) {
    if (role !== "etcd") return { step: "refuse", why: "this node runs no etcd" };
    if (condition === "failing") {
      const remedy = 'to give it another program, run "quorate node up --etcd PATH"';
      return { step: "refuse", why: `this node's etcd is not running; ${remedy}` };
    }
    return condition === "sound" ? { step: "try", takesTurn: true, restartsChild: true } : { step: "wait" };
  }
  // The command has removed the member of a node that gives up its etcd, so there is nothing to go back to.
  if (changesRole) return { step: "save" };
  if (condition === "sound") {
    return { step: "try", takesTurn: role === "etcd" && changesChild, restartsChild: changesChild };
  }
  if (condition === "stopped") return { step: "try", takesTurn: false, restartsChild: changesChild };
  return condition === "unsure" ? { step: "wait" } : { step: "save" };
}

export interface TrialFailureFacts {
  trial: Trial;
  /** The etcd that last served the data, and the version that the cluster has agreed on, if it can be asked. */
  oldVersion?: string;
  clusterVersion?: string;
}

/** Unless it goes back, the reservation stands, and keeps the other nodes from trying the same. */
export function decideAfterFailure(facts: TrialFailureFacts): "go-back" | "keep-new" | "give-up" {
  const { trial, oldVersion = "0", clusterVersion } = facts;
  const outgrown = clusterVersion !== undefined && !isAtLeast(oldVersion, clusterVersion);
  if (trial.change.program !== undefined && outgrown) return "keep-new";
  return trial.failure === undefined ? "go-back" : "give-up";
}
