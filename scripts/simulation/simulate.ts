// Runs the proxy's real detector against the model, in virtual time.
import { DEFAULT_SETTINGS, Detector, type Outcome, type Subject } from "../../lib/proxy/failover/detector.ts";
import { ASKS } from "../../lib/proxy/probe/ask-again.ts";
import { REDIAL_AFTER_MS } from "../../lib/proxy/probe/etcd-probe.ts";
import { Standing } from "../../lib/proxy/failover/standing.ts";
import { type Fault, FAULTS, type Profile, World } from "./world.ts";

interface SimulatedMember extends Subject {
  index: number;
  waitingSince: number | undefined;
  busy: boolean;
  pending?: { at: number; outcome: Outcome };
}

export interface Run {
  fault: Fault;
  falseCuts: number;
  /** From when a witness could first answer to the victim's cut. Infinity if it never came. */
  failoverMs?: number;
}

export function simulate(seed: number, profile: Profile, fault: Fault = FAULTS[seed % FAULTS.length]): Run {
  const world = new World(seed, profile, fault);
  const detector = new Detector<SimulatedMember>(DEFAULT_SETTINGS);
  const members = Array.from({ length: world.size }, (_, index): SimulatedMember => ({
    index,
    standing: new Standing(),
    busy: index === (world.victim ?? 0) || world.random() < 0.5,
    drained: false,
    leads: index === world.leader,
    waitingSince: undefined,
    heardAt: -Infinity,
  }));
  const run: Run = { fault, falseCuts: 0, failoverMs: world.victim === undefined ? undefined : Infinity };
  // A writer sends a request just after the fault begins.
  let asksAt = world.victim === undefined && fault !== "shared stall" ? Infinity : world.startsAt + 10 * world.random();

  for (let now = 0; now < world.endsAt;) {
    if (now >= asksAt) [members[world.victim ?? 0].waitingSince, asksAt] = [now, Infinity];
    // After a pause, the timer may run before the answers that have been waiting.
    const arrived = members.find(({ pending }) => pending && pending.at <= now && world.random() < 0.7);
    if (arrived) {
      detector.report(arrived, arrived.pending!.outcome, members, now);
      arrived.pending = undefined;
    }
    const work = detector.tick(members, now);
    for (const member of work.probe) {
      const givenUp = { at: now + REDIAL_AFTER_MS, outcome: { kind: "failed", reason: "no answer" } as const };
      const reply = world.probe(member.index, now + world.lossMs(ASKS, detector.thresholdMs / ASKS));
      member.pending = reply && reply.at < givenUp.at ? reply : givenUp;
    }
    for (const member of work.cut) {
      if (member.index === world.victim && now >= world.startsAt) {
        run.failoverMs = Math.min(run.failoverMs!, now - world.resumesAt);
      } else if (member.busy) run.falseCuts++;
      member.busy = false;
    }
    const next = Math.min(work.wakeAt, asksAt, ...members.map(({ pending }) => pending?.at ?? Infinity));
    now = world.runsAt(Math.max(next, now + 0.1));
  }
  return run;
}

export interface Summary {
  runs: number;
  falseCuts: number;
  /** Sorted, for a follower's fault and for the leader's. */
  followerMs: number[];
  leaderMs: number[];
}

export function summarise(profile: Profile, runs: number): Summary {
  const all = Array.from({ length: runs }, (_, seed) => simulate(seed, profile));
  const times = (who: string): number[] =>
    all.flatMap(({ fault, failoverMs }) => fault.startsWith(who) ? failoverMs ?? [] : []).sort((a, b) => a - b);
  return {
    runs,
    falseCuts: all.reduce((sum, run) => sum + run.falseCuts, 0),
    followerMs: times("follower"),
    leaderMs: times("leader"),
  };
}
