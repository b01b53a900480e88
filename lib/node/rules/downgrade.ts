// When a node may go back to the minor version before its own.
import { isAtLeast, permissionsFixFor, seriesOf } from "../../core/etcd-version.ts";
import { type Member, memberLabel } from "../../core/member.ts";
import { nextSeries } from "../../inspect/upgrade-checks.ts";

/** The first series that can make its data fit for an older one. */
const FIRST_WITH_DOWNGRADE = "3.6";

export interface DowngradeFacts {
  from: string;
  to: string;
  clusterVersion?: string;
  /** The series that a downgrade leads to, if one is under way. */
  underWay?: string;
  members: (Member & { version?: string; storageSeries?: string })[];
  /** The clients' rights are enforced. */
  enforced: boolean;
}

export type DowngradeStep = { step: "enable" | "restart" } | { step: "refuse" | "wait"; why: string };

export function decideDowngrade(
  { from, to, clusterVersion, underWay, members, enforced }: DowngradeFacts,
): DowngradeStep {
  const [series, fix] = [seriesOf(to), permissionsFixFor(to)];
  const refuse = (why: string): DowngradeStep => ({ step: "refuse", why });
  if (nextSeries(to) !== seriesOf(from)) {
    return refuse(`--downgrade goes back exactly one minor version, and not from ${from} to ${to}`);
  }
  if (enforced && fix) return refuse(`etcd ${to} lets a user get round its permissions; take ${fix} or later`);
  if (clusterVersion === undefined) return { step: "wait", why: "for every member to tell its version" };
  if (clusterVersion !== series) {
    if (!isAtLeast(clusterVersion, FIRST_WITH_DOWNGRADE)) {
      return refuse(`etcd ${clusterVersion} has no downgrade; only an older snapshot leads back`);
    }
    if (underWay) return { step: "wait", why: `for the cluster's version to become ${series}` };
    const newer = members.find(({ version }) => version && !isAtLeast(seriesOf(from), seriesOf(version)));
    return newer
      ? refuse(`${memberLabel(newer)} runs etcd ${newer.version}; take that one back first`)
      : { step: "enable" };
  }
  // A member that restarts early must find that each of the others can follow it.
  const unready = members.filter(({ version, storageSeries }) =>
    seriesOf(version ?? "") !== series && storageSeries !== undefined && storageSeries !== series
  );
  if (unready.length > 0) {
    return { step: "wait", why: `for ${unready.map(memberLabel).join(", ")} to make its data fit for ${series}` };
  }
  return { step: "restart" };
}
