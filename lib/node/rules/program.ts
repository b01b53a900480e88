// Which etcd a node starts: the installed one, or its own copy of the one that it has checked.
import { isAtLeast, seriesOf } from "../../core/etcd-version.ts";
import type { Member } from "../../core/member.ts";
import { describeSkip, judgeUpgrade } from "../../inspect/upgrade-checks.ts";
import type { SavedState } from "./state.ts";

/** One exit may have any cause. */
export const TRIES_OF_RELEASE = 2;

/** Until the node has tried its copy, the words of a new release are no proof of damage. */
export function isOnProbation(version: string | undefined, { etcdVersion }: SavedState, exits: number): boolean {
  return etcdVersion !== undefined && version !== etcdVersion && exits <= TRIES_OF_RELEASE;
}

export interface ProgramFacts {
  state: SavedState;
  /** The version at the saved path, or why that cannot be run. */
  installed: { version: string } | { problem: string };
  /** Of the node's own copy. */
  keptVersion?: string;
  /** The installed one has ended without having served. */
  installedFails: boolean;
  /** For a joiner: those of its cluster. */
  members?: (Member & { version?: string })[];
}

export type ProgramChoice = { run: "installed" } | { run: "kept" | "none"; why: string };

export function chooseProgram(facts: ProgramFacts): ProgramChoice {
  const { state: { trial, etcdVersion, reset }, installed, keptVersion, members } = facts;
  const checked = members ? lowestVersion(members) : etcdVersion ?? reset?.etcdVersion;
  // `node restart` has made the checks for the program on trial, and takes it back if need be.
  const onTrial = trial?.change.program !== undefined && trial.failure === undefined;
  const hasCopy = !onTrial && checked !== undefined && keptVersion !== undefined &&
    seriesOf(keptVersion) === seriesOf(checked);
  if ("problem" in installed) return { run: hasCopy ? "kept" : "none", why: installed.problem };
  const { version } = installed;
  if (checked === undefined) return { run: "installed" };
  if (seriesOf(version) === seriesOf(checked)) {
    const fails = (facts.installedFails || trial?.failure !== undefined) && version !== keptVersion;
    return hasCopy && fails
      ? { run: "kept", why: `the installed etcd ${version} did not serve` }
      : { run: "installed" };
  }
  if (hasCopy) return { run: "kept", why: `the installed etcd ${version} has not met the checks of an upgrade` };
  const [finding] = members ? judgeUpgrade(members, seriesOf(checked), version).findings : [];
  const why = finding
    ? `etcd ${version} cannot join: ${finding.message}; ${finding.remedy}`
    : describeSkip(checked, version);
  return why ? { run: "none", why } : { run: "installed" };
}

function lowestVersion(members: { version?: string }[]): string | undefined {
  return members.flatMap(({ version }) => version ?? []).sort((a, b) => isAtLeast(a, b) ? 1 : -1).at(0);
}
