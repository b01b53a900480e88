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
  const findings = [...describeCuts(cut, view.members), ...sound.flatMap(slowLink)];
  const explained = findings.length > 0 || suspectDisks(evidence).findings.length > 0;
  return {
    findings: explained ? findings : slowFollowers(evidence),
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

function slowLink({ ends, reports }: PeerLink): Finding[] {
  const measured = reports.flatMap(({ first, latest: { roundTrips: all } }): Timings[] => {
    if (all.count < FEWEST_ROUND_TRIPS || mostlyOverMs(all) < SLOW_ROUND_TRIP_MS) return [];
    const fresh = timingsSince(first.roundTrips, all);
    return fresh.count <= 0 ? [all] : mostlyOverMs(fresh) >= SLOW_ROUND_TRIP_MS ? [fresh] : [];
  });
  if (measured.length < reports.length) return [];
  const roundTrip = formatDuration(Math.min(...measured.map((timings) => meanMs(timings)!)));
  return [found(
    `the link between ${ends.map(memberLabel).join(" and ")} is slow: etcd has measured ${roundTrip} for a round trip`,
    "look for loss or congestion between them; if they are far apart, raise etcd's --heartbeat-interval and --election-timeout",
    ends.find(({ id }) => !reports.some(({ member, last }) => member.id === id && last.leads))?.id,
  )];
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
