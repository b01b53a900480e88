import type { ClusterView, MemberView } from "../../cluster/view.ts";
import type { Finding } from "../finding.ts";
import { type Vitals, vitalsBetween, type VitalsSample } from "../vitals.ts";

/** One look at the members. Both maps are by member ID. */
export interface Round {
  samples: Map<string, VitalsSample>;
  /** How much longer a linearizable read took than a local one. */
  quorumWaitsMs: Map<string, number>;
}

export interface Evidence {
  view: ClusterView;
  rounds: Round[];
  /** By member ID. A negative one is switched off. */
  quotas: Map<string, number | undefined>;
  nowMs: number;
}

/** What the rounds so far point to. A finding stands only if it is still there when the watch ends. */
export interface Suspicion {
  findings: Finding[];
  warnings?: string[];
  /** There is too little to go by, so the lack of a finding is no pass. */
  skipped?: boolean;
  /** There is no finding yet, but more rounds may bring one. */
  unsure?: boolean;
  /** The same, and it may take more than the usual time. */
  needsLonger?: boolean;
}

export interface Watched {
  member: MemberView;
  samples: VitalsSample[];
  last: VitalsSample;
  /** From the first sample to the last. */
  vitals: Vitals;
}

/** Those that gave two samples or more, and still give them. */
export function watchedMembers({ view, rounds }: Pick<Evidence, "view" | "rounds">): Watched[] {
  return view.members.flatMap((member) => {
    const samples = rounds.flatMap(({ samples }) => samples.get(member.id) ?? []);
    const last = samples.at(-1)!;
    const current = rounds.slice(-2).some(({ samples }) => samples.has(member.id));
    return samples.length < 2 || !current ? [] : [{ member, samples, last, vitals: vitalsBetween(samples[0], last) }];
  });
}
