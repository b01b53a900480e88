// Everything that a seed decides. Lanes run side by side; each takes its steps in turn.

export const MEMBER_FAULTS = [
  "kill",
  "freeze",
  "black-hole",
  "isolate",
  "block-clients",
  "cut-link",
  "one-way",
  "packet-loss",
  "rate-limit",
  "impostor",
] as const;
export const PROXY_FAULTS = ["proxy-restart", "proxy-kill", "proxy-freeze"] as const;
const MEMBERSHIP_TASKS = ["shrink-and-grow", "grow-and-shrink", "remove-isolated", "replace"] as const;
const MAINTENANCE_TASKS = [
  "maintenance",
  "defrag",
  "defrag-all",
  "squeeze-maintenance",
  "squeeze-remove",
  "squeeze-defrag",
] as const;

export const NODE_FAULTS = [
  "power-cut",
  "reboot",
  "kill-etcd",
  "freeze-etcd",
  "crash-node",
  "freeze-node",
  "unplug",
  "full-disk",
  "clock-step",
  "clone",
] as const;
const NODE_MOVES = ["wipe", "leave", "damage"] as const;
const NODE_TASKS = ["rotate-ca", "restart", "restart-all", "squeeze-restart", "defrag-nodes"] as const;

export function isOneOf<T extends string>(names: readonly T[], name: string): name is T {
  return names.includes(name as T);
}

export type NodeFault = typeof NODE_FAULTS[number];
export type NodeTask = typeof NODE_MOVES[number] | typeof NODE_TASKS[number];
export type MemberFault = typeof MEMBER_FAULTS[number];
export type ProxyFault = typeof PROXY_FAULTS[number];
export type Task = typeof MEMBERSHIP_TASKS[number] | typeof MAINTENANCE_TASKS[number];

export interface Step {
  action: MemberFault | ProxyFault | Task | NodeFault | NodeTask;
  /** The rest before the step. */
  pauseMs: number;
  /** How long a fault lasts, or a member stays stopped. */
  holdMs: number;
  /** Chooses among the members or proxies that are free when the step begins. */
  pick: number;
  preferLeader: boolean;
}

export interface Schedule {
  seed: number;
  durationMs: number;
  tls: boolean;
  /** So many managed nodes take the place of the harness's members and proxies. */
  nodes?: number;
  /** Each has ext4 on a loop device. Without that a power cut only kills, and no disk can fill. */
  disks?: boolean;
  lanes: Step[][];
}

/** Whole numbers from 0 up to, but without, the argument. */
export type Random = (below: number) => number;

/** A counter passed through MurmurHash3's finalizer, so that neighbouring seeds share nothing. */
export function seededRandom(seed: number, stream: number): Random {
  const mix = (word: number): number => {
    word = Math.imul(word ^ word >>> 16, 0x85ebca6b);
    word = Math.imul(word ^ word >>> 13, 0xc2b2ae35);
    return (word ^ word >>> 16) >>> 0;
  };
  let counter = mix(mix(seed) + stream);
  return (below) => mix(counter = counter + 0x9e3779b9 | 0) % below;
}

export interface LanePlan {
  actions: readonly Step["action"][];
  pauseMs: [number, number];
  holdMs: [number, number];
}

const LANES: LanePlan[] = [
  { actions: MEMBER_FAULTS, pauseMs: [1000, 6000], holdMs: [1000, 10_000] },
  { actions: MEMBER_FAULTS, pauseMs: [3000, 14_000], holdMs: [300, 7000] },
  // Now and then a third fault takes the quorum away.
  { actions: ["kill", "freeze", "isolate"], pauseMs: [15_000, 45_000], holdMs: [1000, 4000] },
  { actions: PROXY_FAULTS, pauseMs: [4000, 16_000], holdMs: [0, 3000] },
  { actions: MEMBERSHIP_TASKS, pauseMs: [1000, 6000], holdMs: [1000, 3000] },
  { actions: ["maintenance", ...MAINTENANCE_TASKS], pauseMs: [2000, 8000], holdMs: [0, 2000] },
];

const NODE_LANES: LanePlan[] = [
  { actions: NODE_FAULTS, pauseMs: [2000, 7000], holdMs: [500, 8000] },
  { actions: NODE_FAULTS, pauseMs: [20_000, 45_000], holdMs: [500, 4000] },
  // One lane, so that a majority always keeps its disks.
  { actions: NODE_MOVES, pauseMs: [25_000, 50_000], holdMs: [0, 3000] },
  { actions: ["rotate-ca"], pauseMs: [2000, 20_000], holdMs: [0, 0] },
  { actions: NODE_TASKS.filter((task) => task !== "rotate-ca"), pauseMs: [4000, 14_000], holdMs: [0, 0] },
];

/** Deals the actions like a deck of cards, so that even a short run has many kinds. */
export function planLane({ actions, pauseMs, holdMs }: LanePlan, random: Random, durationMs: number): Step[] {
  const between = ([low, high]: [number, number]): number => low + random(high - low + 1);
  const steps: Step[] = [];
  const deck: Step["action"][] = [];
  for (let plannedMs = 0; plannedMs < durationMs; plannedMs += steps.at(-1)!.pauseMs) {
    if (deck.length === 0) deck.push(...actions);
    const [action] = deck.splice(random(deck.length), 1);
    const [pick, preferLeader] = [random(1000), random(3) === 0];
    steps.push({ action, pauseMs: between(pauseMs), holdMs: between(holdMs), pick, preferLeader });
  }
  return steps;
}

/** A longer run of a seed begins with the same steps as a shorter one. */
export function planSchedule(seed: number, durationMs: number, managed = false): Schedule {
  const lanes = (managed ? NODE_LANES : LANES).map((plan, index) =>
    planLane(plan, seededRandom(seed, index), durationMs)
  );
  const odd = seed % 2 === 1;
  return { seed, durationMs, lanes, ...managed ? { tls: true, nodes: odd ? 3 : 5, disks: true } : { tls: odd } };
}
