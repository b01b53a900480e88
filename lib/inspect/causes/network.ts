import type { MemberView } from "../../cluster/view.ts";
import { memberLabel } from "../../core/member.ts";
import { formatDuration } from "../../core/units.ts";
import { meanMs, mostlyOverMs, type Timings, timingsSince } from "../../etcd/metrics-page.ts";
import { type Finding, found } from "../finding.ts";
import { suspectDisks } from "./disk.ts";
import { type Evidence, type Suspicion } from "./evidence.ts";
import { isCut, linksIn, mayFailProbes, type PeerLink } from "./links.ts";

const SLOW_ROUND_TRIP_MS = 100;
// etcd records two every 30 s, and the first two include a handshake.
const FEWEST_ROUND_TRIPS = 4;
const SLOW_WAIT_MS = 150;
const REMEDY = "check the route and the firewall between their peer URLs, and the peer certificates";

export function suspectNetwork(evidence: Evidence): Suspicion {
  const { view, nowMs } = evidence;
  const links = linksIn(evidence);
  const cut = links.filter((link) => isCut(link, view.leaderId));
  const sound = links.filter((link) => !cut.includes(link));
  const slow = sound.map(slowLink);
  const findings = [...describeCuts(cut, view.members), ...slow.flatMap(({ findings }) => findings)];
  const warnings = slow.flatMap(({ warnings }) => warnings ?? []);
  const explained = findings.length > 0 || suspectDisks(evidence).findings.length > 0;
  return {
    findings: explained ? findings : slowFollowers(evidence),
    warnings,
    unsure: warnings.length > 0,
    needsLonger: cut.length === 0 && sound.some((link) => mayFailProbes(link, nowMs)),
  };
}

/** A member that has lost several links is named once. */
function describeCuts(cut: PeerLink[], members: MemberView[]): Finding[] {
  if (cut.length === 0) return [];
  const lostBy = (member: MemberView): PeerLink[] => cut.filter(({ ends }) => ends.includes(member));
  const [worst] = members.toSorted((a, b) => lostBy(b).length - lostBy(a).length || +a.up - +b.up);
  const lost = lostBy(worst);
  const others = lost.flatMap(({ ends }) => ends.filter((end) => end !== worst)).map(memberLabel).join(" and ");
  const message = lost.length > 1
    ? `${memberLabel(worst)} runs, but is cut off from ${others}`
    : `the link between ${memberLabel(worst)} and ${others} is cut, though both run`;
  return [found(message, REMEDY, worst.id), ...describeCuts(cut.filter((link) => !lost.includes(link)), members)];
}

/** The round trips since the start may be those of a fault that has healed, so a finding takes a fresh one. */
function slowLink({ ends, reports }: PeerLink): Suspicion {
  const isSlow = (timings: Timings): boolean => mostlyOverMs(timings) >= SLOW_ROUND_TRIP_MS;
  const least = (list: Timings[]): string => formatDuration(Math.min(...list.map((timings) => meanMs(timings)!)));
  const all = reports.map(({ latest }) => latest.roundTrips);
  const fresh = reports.map(({ first, latest }) => timingsSince(first.roundTrips, latest.roundTrips))
    .filter(({ count }) => count > 0);
  if (all.some(({ count }) => count < FEWEST_ROUND_TRIPS) || ![...all, ...fresh].every(isSlow)) return { findings: [] };
  const link = `the link between ${ends.map(memberLabel).join(" and ")}`;
  if (fresh.length === 0) {
    const past = `${link} has been slow, at ${least(all)} for a round trip`;
    return { findings: [], warnings: [`${past}; etcd did not measure it again while doctor watched`] };
  }
  const finding = found(
    `${link} is slow: etcd has measured ${least(fresh)} for a round trip`,
    "look for loss or congestion between them; if they are far apart, raise etcd's --heartbeat-interval and --election-timeout",
    ends.find(({ id }) => !reports.some(({ member, last }) => member.id === id && last.leads))?.id,
  );
  return { findings: [finding] };
}

/** etcd's own measurements are too rare to show a link that has just turned slow. Load slows all members alike. */
function slowFollowers({ view, rounds }: Evidence): Finding[] {
  const leastWait = (id: string): number =>
    Math.min(...rounds.slice(1).map(({ quorumWaitsMs }) => quorumWaitsMs.get(id) ?? 0));
  const leader = view.members.find(({ id }) => id === view.leaderId);
  if (!leader || rounds.length < 2) return [];
  return view.members.filter(({ id }) => leastWait(id) >= Math.max(SLOW_WAIT_MS, 4 * leastWait(leader.id))).map((
    member,
  ) =>
    found(
      `the link from ${memberLabel(member)} to the leader ${memberLabel(leader)} is slow: ` +
        `each of its reads waits ${formatDuration(leastWait(member.id))} or more`,
      "look for loss or congestion between them, and for a lack of CPU on that member",
      member.id,
    )
  );
}
