// Watches the members for a moment, and for some seconds more while anything looks wrong.
import { type ClusterView, membersUp } from "../../cluster/view.ts";
import { memberLabel } from "../../core/member.ts";
import type { Access } from "../../discovery/access.ts";
import { type EtcdClient, SHORT_CALL_MS } from "../../etcd/client.ts";
import { wantsCredentials } from "../../etcd/errors.ts";
import { range } from "../../etcd/kv.ts";
import { listAlarms } from "../../etcd/maintenance.ts";
import { HEALTH_KEY, readThroughQuorum } from "../../etcd/status.ts";
import { scope, sleepUnlessAborted } from "../../sys/time.ts";
import type { TimeLeft } from "../examine.ts";
import type { CheckOutcome } from "../finding.ts";
import { sampleVitals, type VitalsSample } from "../vitals.ts";
import { suspectDisks } from "./disk.ts";
import { type Evidence, type Round, type Suspicion, watchedMembers } from "./evidence.ts";
import { suspectGrowth } from "./growth.ts";
import { suspectLeader } from "./leader.ts";
import { suspectNetwork } from "./network.ts";

const SUSPECTS = { disk: suspectDisks, network: suspectNetwork, leader: suspectLeader, quota: suspectGrowth };
export type Cause = keyof typeof SUSPECTS;
export const CAUSES = Object.keys(SUSPECTS) as Cause[];

// etcd counts its database's size when it commits, every 100 ms.
const FIRST_PAUSE_MS = 250;
const PAUSE_MS = 500;
const USUAL_MS = 7000;
// Two of etcd's records of a failing probe.
const LONGEST_MS = 11_500;
// A restart or an election looks like a fault for less than this.
const SHORTEST_PROOF_MS = 3000;

export interface WatchOptions {
  causes: Cause[];
  access: Access;
  /** From the first samples, which may tell them. */
  quotas(samples: Map<string, VitalsSample>): Promise<Evidence["quotas"]>;
}

export interface Causes {
  outcomes: Partial<Record<Cause, CheckOutcome>>;
  quotas: Evidence["quotas"];
  warnings: string[];
}

export async function watchForCauses(view: ClusterView, options: WatchOptions, time: TimeLeft): Promise<Causes> {
  const { causes, access } = options;
  const startedAt = performance.now();
  using watch = scope(time.signal, Math.min(LONGEST_MS, 0.85 * time.remainingMs));
  const { signal } = watch;
  const rounds: Round[] = [];
  const look = async (timesReads: boolean): Promise<void> => {
    try {
      const quorumWaitsMs = timesReads ? await timeQuorumReads(view, signal) : new Map();
      // A busy member is waited for until there is something to compare. After that, a silent one must cost little.
      const patienceMs = (rounds.length < 2 ? 2 : 1) * SHORT_CALL_MS;
      rounds.push({ quorumWaitsMs, samples: await sampleVitals(view, access, signal, patienceMs) });
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  };
  await look(false);
  const first = rounds.at(0)?.samples ?? new Map();
  const quotas = await options.quotas(first);
  const judge = (cause: Cause): Suspicion => judgeCause(cause, { view, rounds, quotas, nowMs: Date.now() });
  const writing = first.size > 0 && causes.includes("disk") ? keepDisksBusy(view, signal) : undefined;
  for (let pauseMs = FIRST_PAUSE_MS; first.size > 0 && await sleepUnlessAborted(pauseMs, signal); pauseMs = PAUSE_MS) {
    await look(causes.includes("network"));
    const early = performance.now() - startedAt < USUAL_MS;
    const open = ({ findings, unsure, needsLonger }: Suspicion): boolean | undefined =>
      needsLonger || (early && (unsure || findings.length > 0));
    const incomplete = early && watchedMembers({ view, rounds }).length < first.size;
    if (!incomplete && !causes.map(judge).some(open)) break;
  }
  watch.abort();
  await writing;
  time.signal.throwIfAborted();

  const seen = watchedMembers({ view, rounds }).map(({ member }) => member);
  const unseen = view.members.filter((member) => member.client && !seen.includes(member));
  const proven = performance.now() - startedAt >= SHORTEST_PROOF_MS;
  const outcomeOf = (cause: Cause): CheckOutcome => {
    if (seen.length === 0) return { findings: [], skipped: true };
    const suspicion = judge(cause);
    if (proven || suspicion.findings.length === 0) return suspicion;
    const warnings = suspicion.findings.map(({ message }) => `--timeout is too short to be sure that ${message}`);
    return { findings: [], warnings, skipped: true };
  };
  const partly = seen.length > 0 && unseen.length > 0 && causes.includes("disk");
  return {
    outcomes: Object.fromEntries(causes.map((cause) => [cause, outcomeOf(cause)])),
    quotas,
    warnings: partly
      ? [
        `no metrics could be had of ${unseen.map(memberLabel).join(", ")}; to check a disk, run doctor on its node too`,
      ]
      : [],
  };
}

/** With no leader there are no heartbeats to miss, no changes to count and perhaps no syncs to time: that is no pass. */
export function judgeCause(cause: Cause, evidence: Evidence): Suspicion {
  const suspicion = SUSPECTS[cause](evidence);
  const watched = watchedMembers(evidence);
  if (suspicion.findings.length > 0 || evidence.view.quorum || watched.some(({ last }) => last.leads)) return suspicion;
  const blind = cause === "disk" ? watched.every(({ vitals }) => vitals.syncs.count === 0) : cause !== "quota";
  return blind ? { ...suspicion, skipped: true } : suspicion;
}

/** An idle member syncs nothing. Listing the alarms goes through every member's log, and changes no data. */
async function keepDisksBusy(view: ClusterView, signal: AbortSignal): Promise<void> {
  const up = membersUp(view);
  const member = up.find(({ id }) => id === view.leaderId) ?? up.at(0);
  if (!member) return;
  do await listAlarms(member.client, { signal, timeoutMs: SHORT_CALL_MS }).catch(() => {}); while (
    await sleepUnlessAborted(FIRST_PAUSE_MS, signal)
  );
}

/** A member whose read fails has no entry. */
async function timeQuorumReads(view: ClusterView, signal: AbortSignal): Promise<Map<string, number>> {
  const call = { signal, timeoutMs: SHORT_CALL_MS };
  const waitOf = async (client: EtcdClient): Promise<number> => {
    const startedAt = performance.now();
    await range(client, { key: HEALTH_KEY, serializable: true }, call).catch((error) => {
      if (!wantsCredentials(error)) throw error;
    });
    const localAt = performance.now();
    await readThroughQuorum(client, call);
    return performance.now() - localAt - (localAt - startedAt);
  };
  const waits = new Map<string, number>();
  await Promise.allSettled(
    membersUp(view).filter(({ direct }) => direct).map(async ({ id, client }) => waits.set(id, await waitOf(client))),
  );
  return waits;
}
