// The writes and calls that carry the start rule out, in an order that a crash after any of them leaves safe.
import type { Member } from "../../core/member.ts";
import { type Authority, newerAuthority } from "./authority.ts";
import { authorityFor, knownAuthorities, type StartFacts, type StartStep } from "./start.ts";
import { type Transition, transitions } from "./state.ts";

export type StartAction =
  | { do: "save"; transition: Transition }
  | { do: "adopt"; authority: Authority }
  | { do: "remove-member"; member: Member }
  | { do: "set-data-aside" | "delete-founding-data" }
  | { do: "note-healing"; why: string }
  /** These end with etcd's start: as a cluster of one with a new CA, as a learner that is added first, or on its data. */
  | { do: "found" | "join" | "start" };

const save = (transition: Transition): StartAction => ({ do: "save", transition });

/** `token` is a random one, for a founding. Without a start of etcd among the actions, the rule is asked again. */
export function startActions(decision: StartStep, facts: StartFacts, token: string): StartAction[] {
  const founding = facts.state.phase.name === "founding";
  const dropPermits = save(transitions.dropPermits);
  switch (decision.step) {
    case "refuse":
      return [];
    case "wait":
    case "stay-out": {
      // The proxy follows a reset, even while the member stays out.
      const newer = facts.authority && !founding && newerAuthority(facts.authority, knownAuthorities(facts));
      return newer ? [{ do: "adopt", authority: newer }] : [];
    }
    case "stay-out-as-copy":
      return [save(transitions.markUnfit({ kind: "copy", why: decision.why }))];
    case "set-aside":
      return SET_ASIDE;
    case "heal":
      return [{ do: "set-data-aside" }, { do: "note-healing", why: decision.why }, save(transitions.forgetData)];
    case "start":
      return [{ do: "adopt", authority: authorityFor(facts, facts.data?.clusterId)! }, dropPermits, { do: "start" }];
    case "found":
      // etcd cannot restart on a log that was cut off before its first entries.
      return founding
        ? [{ do: "delete-founding-data" }, dropPermits, { do: "found" }]
        : [{ do: "set-data-aside" }, save(transitions.beginFounding(token)), dropPermits, { do: "found" }];
    case "join":
    case "replace": {
      const authority = authorityFor(facts, decision.clusterId)!;
      const begin: StartAction[] = [...SET_ASIDE, save(transitions.beginJoining), { do: "adopt", authority }];
      return decision.step === "join"
        ? [...begin, dropPermits, { do: "join" }]
        : [...begin, { do: "remove-member", member: decision.member }];
    }
  }
}

const SET_ASIDE: StartAction[] = [{ do: "set-data-aside" }, save(transitions.forgetData)];

/** For a node with data that has become a proxy and sees a quorum, and for a learner that etcd cannot restart. `member` is its own, if listed. */
export function retireActions(member: Member | undefined): StartAction[] {
  return member ? [{ do: "remove-member", member }, ...SET_ASIDE] : SET_ASIDE;
}
