// Whether this node may become a cluster of one. A partition looks like a loss, so the operator must name what is lost.
import { QuorateError } from "../../core/errors.ts";
import { findMember, type Member } from "../../core/member.ts";
import { majority } from "../../core/quorum.ts";
import { commandLine } from "../../core/steps.ts";
import { printable, quote } from "../../core/text.ts";
import { type AuthVersion, isAuthOn } from "../../etcd/auth.ts";
import { compareLogs } from "../../etcd/wal.ts";
import type { Authority } from "./authority.ts";
import type { SavedState } from "./state.ts";

type Position = Parameters<typeof compareLogs>[0];

export interface FormerVoter extends Member {
  self: boolean;
  /** Its etcd answers. */
  runs: boolean;
  /** Its supervisor has told this of its log. */
  log?: Position;
}

export interface ResetFacts {
  /** The clusters that have a quorum. */
  answering: string[];
  /** Present if the node's data has come from this same request. */
  rerun?: { ownId: string; members: Member[] };
  /** Whose the data is, for a reset that starts from it. */
  dataOf?: string;
  /** The cluster that the new one would succeed. */
  succeeds: string;
}

/** True for a rerun that has nothing left to do. It throws where no reset may begin. */
export function isResetDone({ answering, rerun, dataOf, succeeds }: ResetFacts): boolean {
  if (rerun && (answering.includes(rerun.ownId) || rerun.members.length === 1)) return true;
  refuseQuorum(answering);
  if (dataOf === undefined || dataOf === succeeds) return false;
  const why = `this node's data is of cluster ${dataOf}, which was reset into ${succeeds}`;
  throw new QuorateError("refused", `${why}; reset a node of that`);
}

/** For a reset from the node's own data. */
export function refuseOutvotedData({ unfit }: SavedState, name: string, lost: string[]): void {
  if (unfit?.kind !== "outvoted" || lost.includes(name)) return;
  const remedy =
    `reset another node, or give --snapshot; if this is the last copy, name ${name} in --lost too, to accept the damage`;
  throw new QuorateError("refused", `this node's data is damaged (${unfit.why}); ${remedy}`);
}

export function refuseQuorum([clusterId]: string[]): void {
  if (clusterId === undefined) return;
  const remedy = 'a reset would split it; for a dead member, use "quorate member remove" and "quorate node up"';
  throw new QuorateError("refused", `cluster ${clusterId} has a quorum, and ${remedy}`);
}

/** `own` is absent for a reset from a backup, than which any member's data counts as newer. */
export function judgeReset(voters: FormerVoter[], own: Position | undefined, lost: string[]): void {
  const others = voters.filter(({ self }) => !self);
  const names = (some: Member[]): string[] => some.map(({ name, id }) => printable(name || id));
  const refuse = (why: string): never => {
    throw new QuorateError("refused", why);
  };
  const unknown = lost.find((name) => !findMember(voters, name));
  if (unknown !== undefined) {
    throw new QuorateError(
      "not-found",
      `--lost: no voter is ${quote(unknown)}; the voters are ${names(voters).join(", ")}`,
    );
  }
  if (own && others.length === voters.length) {
    refuse("this node's member is no voter; reset a node that is, or give --snapshot");
  }
  const running = others.filter(({ runs }) => runs);
  if (own && running.length + 1 >= majority(voters.length)) {
    const who = ["this node", ...names(running)].join(" and ");
    refuse(`${who} can make a quorum, which loses nothing; see that each runs, and check the network between them`);
  }
  const newer = others.filter(({ runs, log }) => log ? !own || compareLogs(log, own) > 0 : runs);
  if (newer.length > 0) {
    const remedy = "run the reset there, or stop that node and name it in --lost to give its data up";
    refuse(`${names(newer).join(", ")} can be reached, and has data that ${own ? "is" : "may be"} newer; ${remedy}`);
  }
  const silent = others.filter(({ runs }) => !runs);
  if (silent.some((voter) => !lost.some((name) => findMember([voter], name)))) {
    const flag = commandLine("--lost", names([...silent, ...own ? [] : voters.filter(({ self }) => self)]).join());
    refuse(
      `${
        names(silent).join(", ")
      } may only be cut off from here, and still serve; if it is certain that they do not, give ${flag}`,
    );
  }
}

/** For a reset from a backup, on a node that has data. */
export function requireOwnDataGivenUp(voters: FormerVoter[], lost: string[]): void {
  const own = voters.find(({ self }) => self);
  if (!own || lost.some((name) => findMember([own], name))) return;
  const remedy = `reset from that data, or name ${printable(own.name || own.id)} in --lost too, to give it up`;
  throw new QuorateError("refused", `this node has data that may be newer than the backup; ${remedy}`);
}

/** Gives the warning, if that is `allowed`. Only `client enforce` gives the members a key for logins. */
export function judgeAuthOff({ jwtKey }: Authority, inBackup: AuthVersion, allowed: boolean): string | undefined {
  if (jwtKey === undefined || isAuthOn(inBackup)) return undefined;
  const risk = 'the backup has authentication off, although "client enforce" has been run on this cluster, so every ' +
    "client can read and write every key";
  const again = 'run each "quorate client add" again, and then "quorate client enforce"';
  if (allowed) return `${risk}; once the node serves, ${again}`;
  throw new QuorateError(
    "refused",
    `${risk}; take a later backup, or stop the clients, give --allow-auth-off, ${again}`,
  );
}
