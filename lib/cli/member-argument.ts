import { findSelf } from "../cluster/self.ts";
import { QuorateError } from "../core/errors.ts";
import { findMember, type Member, requireMember } from "../core/member.ts";
import type { Access } from "../discovery/access.ts";
import type { Argument } from "./command.ts";
import { toggle } from "./flags.ts";

export const memberArgument: Argument = {
  name: "MEMBER",
  help: "a name, a k3s node's name, a hex ID, a peer URL or a client URL; or --self",
  optional: true,
};

export const selfFlag = toggle("in place of MEMBER: the member whose peer URL is on this node");

export interface MemberChoice {
  /** What the operator wrote; absent for `--self`. */
  reference?: string;
  find<M extends Member>(members: M[], access: Access): Promise<M | undefined>;
  require<M extends Member>(members: M[], access: Access): Promise<M>;
}

/** Checks at once that exactly one of MEMBER and `--self` was given. */
export function chooseMember(reference: string | undefined, self: boolean): MemberChoice {
  if ((reference !== undefined) === self || reference?.trim() === "") {
    throw new QuorateError("usage", self ? "give MEMBER or --self, not both" : "name a MEMBER, or give --self");
  }
  const find: MemberChoice["find"] = async (members, access) =>
    reference === undefined ? await findSelf(members, access.preset) : findMember(members, reference);
  const require: MemberChoice["require"] = async (members, access) => {
    const member = reference === undefined ? await find(members, access) : requireMember(members, reference);
    if (member) return member;
    throw new QuorateError("not-found", "no member has a peer URL on this node's addresses; name the member");
  };
  return { reference, find, require };
}
