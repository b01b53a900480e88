// The commands that doctor's remedies name. A managed node adds and removes its member by itself.
import type { Access } from "../discovery/access.ts";

export interface MemberAdvice {
  add: string;
  /** `which` are the arguments that name the member. */
  remove(which?: string): string;
  /** For a member whose data is to be given up. */
  replace(id?: string): string;
  /** For one whose machine is gone. */
  replaceLost: string;
}

const BY_HAND: MemberAdvice = {
  add: '"quorate member join"',
  remove: (which) => `"quorate member remove${which ? ` ${which}` : ""}"`,
  replace: (id) => `"quorate member replace${id ? ` ${id}` : ""}"`,
  replaceLost: '"quorate member replace"',
};

const MANAGED: MemberAdvice = {
  add: '"quorate node up" on a new machine',
  remove: () => '"quorate node leave" on its machine',
  replace: () => '"quorate node leave" and then "quorate node up" on its machine',
  replaceLost: '"quorate node up" on a machine with the same name and address',
};

export function adviceFor(preset?: Access["preset"]): MemberAdvice {
  return preset?.name === "node" ? MANAGED : BY_HAND;
}
