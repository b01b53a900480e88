// What etcd's upgrade guides demand before each step.
import { QuorateError } from "../core/errors.ts";
import { isAtLeast, seriesOf } from "../core/etcd-version.ts";
import { type Member, memberLabel } from "../core/member.ts";
import { quote } from "../core/text.ts";
import { type CheckOutcome, type Finding, found, unchecked } from "./finding.ts";
import { isSwitchedOn, type SeenFlags } from "./member-flags.ts";

/** By the series to be reached: the least release to come from, and the flags that are gone in it. */
const STEPS: Record<string, { least: string; goneFlags?: RegExp; dropsV2?: boolean }> = {
  "3.5": { least: "3.4.0" },
  "3.6": { least: "3.5.32", goneFlags: /^(enable-v2|experimental-enable-v2v3|proxy(-.*)?)$/, dropsV2: true },
  "3.7": { least: "3.6.11", goneFlags: /^(experimental-.*|discovery(-proxy)?)$/ },
};

/** Neither shows to a client. */
const V2_WARNINGS = [
  'v2 data shows only under --enable-v2; if that was ever on, run "etcdutl check v2store" on a stopped member',
  "3.6 crashes on a v2 request in the log, which even /health leaves on 3.4 or under --enable-v2; if a member ever " +
  "ran so, restart it once on 3.5 with --snapshot-count=1 and without --enable-v2",
];

type Seat = Pick<Member, "peerUrls"> & { learner?: boolean };

export interface UpgradingMember extends Member {
  version?: string;
  seen?: SeenFlags;
  holdsV2Keys?: boolean;
  /** The members in its database, or why they could not be read. */
  stored?: Seat[] | string;
}

export function parseTarget(text: string): string {
  const version = /^v?(\d+\.\d+(\.\d+[\w.+-]*)?)$/.exec(text.trim())?.[1];
  if (version === undefined) {
    throw new QuorateError("usage", `${quote(text)} is not a version; write it like 3.6 or 3.6.12`);
  }
  return version;
}

export function nextSeries(version: string): string {
  const [major, minor] = version.split(".");
  return `${major}.${Number(minor) + 1}`;
}

export function describeSkip(from: string, to: string): string | undefined {
  const next = nextSeries(from);
  return isAtLeast(to, nextSeries(next))
    ? `etcd ${seriesOf(from)} cannot go to ${seriesOf(to)} without ${next} between`
    : undefined;
}

/** From 3.6, etcd takes its members from the database, which 3.5 did not always keep true. */
export function readsStoredMembers(clusterVersion: string, target: string): boolean {
  return nextSeries(clusterVersion) === seriesOf(target) && STEPS[seriesOf(target)]?.dropsV2 === true;
}

export function judgeUpgrade(members: UpgradingMember[], clusterVersion: string, target: string): CheckOutcome {
  const series = seriesOf(target);
  if (!isAtLeast(series, clusterVersion)) {
    const remedy =
      'only etcd\'s own downgrade, which "quorate node restart --downgrade" makes, or an older snapshot leads back';
    return { findings: [found(`${series} is a downgrade from the cluster's version, ${clusterVersion}`, remedy)] };
  }
  const skip = describeSkip(clusterVersion, target);
  if (skip) return { findings: [found(skip, `upgrade to ${nextSeries(clusterVersion)} first`)] };
  if (series === clusterVersion) return { findings: [] };
  const step = STEPS[series];
  if (!step) {
    return {
      findings: [unchecked(`the way to ${series}`, "this quorate does not know it", "read etcd's upgrade guide")],
    };
  }
  const old = members.filter(({ started, version }) => started && !(version && isAtLeast(version, series)));
  const partlySeen = old.filter(({ seen }) => step.goneFlags && !seen?.whole).map(memberLabel).join(", ");
  return {
    findings: old.flatMap((member) => judgeMember(member, members, series)),
    warnings: [
      ...partlySeen
        ? [`the variables and configuration files of ${partlySeen} cannot be seen from here; run this there too`]
        : [],
      ...step.dropsV2 ? V2_WARNINGS : [],
    ],
  };
}

function judgeMember(member: UpgradingMember, list: Member[], series: string): Finding[] {
  const { id, version, seen, stored } = member;
  const { least, goneFlags } = STEPS[series];
  const label = memberLabel(member);
  if (version === undefined) {
    return [unchecked(`the version of ${label}`, "it gives no status", "bring it back first", id)];
  }
  const findings: Finding[] = [];
  if (!isAtLeast(version, least)) {
    findings.push(
      found(`${label} runs ${version}, and ${series} needs ${least} or later`, `upgrade it to ${least} first`, id),
    );
  }
  const gone = [...seen?.flags.keys() ?? []].filter((name) => goneFlags?.test(name))
    .filter((name) => name.startsWith("experimental-") || isSwitchedOn(seen!.flags, name)).map((name) => `--${name}`);
  if (gone.length > 0) {
    findings.push(
      found(`${label} has ${gone.join(", ")}, which ${series} refuses`, "take that away, or use its new name", id),
    );
  }
  if (member.holdsV2Keys) {
    findings.push(
      found(`${label} holds keys of the v2 API, which ${series} has dropped`, "copy them to v3, and delete them", id),
    );
  }
  const seats = (all: Seat[]): string =>
    all.map(({ peerUrls, learner }) => `${learner ? "learner " : ""}${peerUrls}`).sort().join("; ");
  if (typeof stored === "string") findings.push(unchecked(`the stored members of ${label}`, stored, "try again", id));
  else if (stored && seats(stored) !== seats(list)) {
    const differs = `the database of ${label} has other members than the list (${
      seats(stored)
    }), and ${series} would believe it`;
    findings.push(
      found(differs, `restart it on ${least} or later; if that does not mend it, use "quorate member replace"`, id),
    );
  }
  return findings;
}
