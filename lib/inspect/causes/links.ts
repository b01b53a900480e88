// Whether a link between two members is cut. etcd goes on calling a peer active for minutes after its packets stop,
// so that is only one of the signs.
import type { MemberView } from "../../cluster/view.ts";
import type { PeerSample } from "../vitals.ts";
import { type Evidence, type Watched, watchedMembers } from "./evidence.ts";

// etcd records two round trips 5 s after its start, and then every 30 s. While its probes fail, it does so every 5 s.
const PROBERS = 2;
const FIRST_RECORD_MS = 5000;
const HEALTHY_RECORD_MS = 30_000;
const FAILING_RECORD_MS = 5500;

/** What one end says of the other. */
export interface LinkReport extends Watched {
  first: PeerSample;
  latest: PeerSample;
  peerId: string;
}

/** Two members that both answer us. */
export interface PeerLink {
  ends: MemberView[];
  /** From each end that has metrics. */
  reports: LinkReport[];
}

export function linksIn(evidence: Evidence): PeerLink[] {
  const all = watchedMembers(evidence);
  const running = evidence.view.members.filter(({ client }) => client);
  const report = (from: MemberView, { id: peerId }: MemberView): LinkReport[] =>
    all.filter(({ member }) => member === from).map((watched) => (
      { ...watched, peerId, first: watched.samples[0].peers.get(peerId)!, latest: watched.last.peers.get(peerId)! }
    ));
  return running.flatMap((a, index) =>
    running.slice(index + 1).map((b) => ({ ends: [a, b], reports: [...report(a, b), ...report(b, a)] }))
  ).filter(({ reports }) => reports.length > 0);
}

export function isCut(link: PeerLink, leaderId: string | undefined): boolean {
  return isCalledLost(link) || link.reports.some(hearsNobody) || carriesNoHeartbeats(link, leaderId) ||
    (link.reports.length === 2 && link.reports.every((report) => newRecords(report) > PROBERS));
}

/**
 * Two followers send each other no messages, so only etcd's probes show a cut. More records than its age explains mean
 * that they have failed at some time. A peer's restart leaves those at one end only.
 */
export function mayFailProbes({ reports }: PeerLink, nowMs: number): boolean {
  return reports.length === 2 && reports.every((report) => {
    const ageMs = nowMs - (report.last.startedAtMs ?? 0);
    const explained = PROBERS * (1 + Math.floor((ageMs - FIRST_RECORD_MS) / HEALTHY_RECORD_MS));
    return report.latest.roundTrips.count > Math.max(0, explained) &&
      (newRecords(report) > 0 || report.vitals.elapsedMs < FAILING_RECORD_MS);
  });
}

function newRecords({ first, latest }: LinkReport): number {
  return latest.roundTrips.count - first.roundTrips.count;
}

/** After a late error, one end can go on calling a working link lost. So its word alone is not enough. */
function isCalledLost({ ends, reports }: PeerLink): boolean {
  return reports.every(({ samples, peerId }) =>
    samples.slice(-2).every(({ peers }) => !peers.get(peerId)!.connected)
  ) &&
    (reports.length === 2 || ends.some(isDownVoter));
}

/** Even an idle link carries a beat every 1.7 s. */
function hearsNobody({ member, samples, last }: LinkReport): boolean {
  return isDownVoter(member) && last.receivedBytes === samples[0].receivedBytes;
}

function carriesNoHeartbeats({ ends, reports }: PeerLink, leaderId: string | undefined): boolean {
  if (!ends.some(({ id }) => id === leaderId)) return false;
  const leader = reports.find(({ member }) => member.id === leaderId);
  const follower = reports.find((report) => report !== leader);
  if (leader && !leader.samples.every(({ leads }) => leads)) return false;
  const { first, latest } = (follower ?? leader)!;
  return first.receivedBytes === latest.receivedBytes && (reports.length === 2 || ends.some(isDownVoter));
}

function isDownVoter({ up, learner }: MemberView): boolean {
  return !up && !learner;
}
