// What differs between etcd's releases. The faults are from its changelogs.

/** Whether `version` is `least` or later. A pre-release counts as its release. */
export function isAtLeast(version: string, least: string): boolean {
  const [ours, theirs] = [version, least].map((text) => text.split(".", 3).map((part) => parseInt(part) || 0));
  return ([0, 1, 2].map((index) => (ours[index] ?? 0) - (theirs[index] ?? 0)).find(Boolean) ?? 0) >= 0;
}

/** "3.5" for "3.5.30". */
export function seriesOf(version: string): string {
  return version.split(".", 2).join(".");
}

export interface Fault {
  /** Ends the sentence "This release …". */
  effect: string;
  /** The first release without it, for each series that had it. */
  fixedIn: string[];
  /** The work that can set it off. */
  during?: "defrag" | "force-new-cluster" | "update";
}

const PERMISSIONS_HOLD_FROM = ["3.5.33", "3.6.14", "3.7.1"];

const FAULTS: Fault[] = [
  { effect: "can lose writes when it is killed under load", fixedIn: ["3.5.3"] },
  { effect: "can lose acknowledged writes in a cluster of one", fixedIn: ["3.4.21", "3.5.5"] },
  { effect: "can crash when a defragmentation fails", fixedIn: ["3.4.38", "3.5.17"], during: "defrag" },
  {
    effect: "can corrupt a member that is sent a raft snapshot while it is being defragmented",
    fixedIn: ["3.4.38", "3.5.23", "3.6.5"],
    during: "defrag",
  },
  { effect: "can give stale reads after its process was paused", fixedIn: ["3.5.28", "3.6.9"] },
  {
    effect: "can keep old members after --force-new-cluster",
    fixedIn: ["3.5.22", "3.6.1"],
    during: "force-new-cluster",
  },
  { effect: "can keep learners after --force-new-cluster", fixedIn: ["3.5.25", "3.6.6"], during: "force-new-cluster" },
  { effect: "does not save a learner's promotion in its database", fixedIn: ["3.5.20"] },
  { effect: "can pass an unsaved promotion on to other members", fixedIn: ["3.5.24"] },
  { effect: "can bring removed members back", fixedIn: ["3.5.26"] },
  { effect: "promotes a learner whose peer URLs are changed", fixedIn: ["3.5.31", "3.6.12"], during: "update" },
  { effect: "lets a user get round its permissions", fixedIn: PERMISSIONS_HOLD_FROM },
];

/** The known faults of a release, in one sentence, and the first release of its series that has none of them. */
export function knownFaults(
  version: string,
  during?: Fault["during"],
): { message: string; fixedIn: string } | undefined {
  const isAhead = (fix: string): boolean => seriesOf(fix) === seriesOf(version) && !isAtLeast(version, fix);
  const found = FAULTS.filter((fault) => during === undefined || fault.during === during)
    .flatMap(({ effect, fixedIn }) => fixedIn.filter(isAhead).map((fix) => ({ effect, fix })));
  if (found.length === 0) return undefined;
  const fixedIn = found.map(({ fix }) => fix).reduce((latest, fix) => isAtLeast(fix, latest) ? fix : latest);
  return { message: `etcd ${version} ${found.map(({ effect }) => effect).join("; it ")}`, fixedIn };
}

/** The next release with no known way round its permissions, unless this is one. */
export function permissionsFixFor(version: string): string | undefined {
  const fix = PERMISSIONS_HOLD_FROM.find((each) => isAtLeast(seriesOf(each), seriesOf(version)));
  return fix && !isAtLeast(version, fix) ? fix : undefined;
}
