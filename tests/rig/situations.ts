// Clusters written as letters, for the tests of the planners.
import * as fc from "fast-check";
import type { SeenMember, Situation, Turn } from "../../lib/coordination/situation.ts";

export const FREE: Turn = { state: "free" };
export const OURS: Turn = { state: "ours", drained: true };

export function heldFor(index: number, leased = false): Turn {
  return { state: "taken", memberId: `a${index}`, leased, description: "reserved", refusal: "reserved" };
}

/** Voters: u up, d down, ? answers but not through quorum, n never started. Learners: L running, D down, N unstarted. */
export function situationOf(letters: string, { version = "3.5.30", leader = letters.indexOf("u") } = {}): Situation {
  const members = [...letters].map((letter, index): SeenMember => ({
    id: `a${index}`,
    name: "nN".includes(letter) ? "" : `m${index}`,
    peerUrls: [`https://10.0.0.${index}:2380`],
    clientUrls: "nN".includes(letter) ? [] : [`https://10.0.0.${index}:2379`],
    learner: "LDN".includes(letter),
    started: !"nN".includes(letter),
    up: letter === "u",
    direct: true,
    status: "u?L".includes(letter)
      ? { version, learner: letter === "L", raftIndex: 100, raftAppliedIndex: 100 }
      : undefined,
  }));
  return { members, leaderId: `a${leader}` };
}

/** A show of hands, with no arithmetic shared with the planner. */
export function hasQuorum(letters: string): boolean {
  return letters.replace(/[^u]/g, "").length > letters.replace(/[^d?n]/g, "").length;
}

export const situations = fc.tuple(
  fc.array(fc.constantFrom(..."uuuud?n"), { minLength: 1, maxLength: 7 }),
  fc.array(fc.constantFrom(..."LDN"), { maxLength: 2 }),
).map((parts) => parts.flat().join("")).filter((letters) => letters.includes("u"));
