// What a chaos run records. The checkers read nothing else. Times are milliseconds since the run began.

export interface Span {
  start: number;
  end: number;
}

/** One read or write of a key. No two writes carry the same value. */
export interface Operation extends Span {
  kind: "read" | "write";
  key: string;
  /** Null is a read that found no key. */
  value: string | null;
  /** A write that failed or timed out. It may take effect at any later time, or never. */
  unknown?: boolean;
  revision?: number;
  /** A transaction, which writes only if the key was last changed at this revision. 0 means never. */
  ifRevision?: number;
  /** The transaction was answered with a refusal. */
  refused?: boolean;
}

/** A lease that its client kept alive and lost, from the time at which a renewal was due. */
export interface LostLease extends Span {
  proxy: string;
}

/** Every key at the run's last revision, each as one line that holds all of its fields. */
export interface Restore {
  cluster: string[];
  restored: string[];
}

export interface Change {
  revision: number;
  key: string;
  value: string;
}

export interface Watcher {
  proxy: string;
  /** In order of arrival, over all of the watcher's connections. */
  received: (Change & { at: number })[];
}

/** Who answered a request that went through a proxy. A learner's refusal names neither ID. */
export interface Contact extends Span {
  proxy: string;
  clusterId?: string;
  memberId?: string;
  learner?: boolean;
}

/** A member list, read directly from a member that had just answered a linearizable read. */
export interface Sighting extends Span {
  voters: string[];
  learners: string[];
}

export interface Fault extends Span {
  kind: string;
  /** A member's ID or a proxy's name. */
  target: string;
  /**
   * down: the member surely cannot serve throughout the span. lossy: any connection to it may lag.
   * proxy-down: the proxy may not serve during the span. partial: nothing is certain.
   */
  effect: "down" | "lossy" | "proxy-down" | "partial";
}

export interface Command extends Span {
  name: string;
  args: string[];
  code: number;
  output: string;
}

/** A command removed a voter, stopped it, or gave leave to stop it. It checked quorum at some time in the span. */
export interface Reduction extends Span {
  kind: "stop" | "defragment" | "remove";
  command: string;
  memberId: string;
  /** A node began it, and no operator's command. */
  unattended?: boolean;
}

/** A managed node had the one turn throughout the span. */
export interface Turn extends Span {
  what: string;
  memberId: string;
}

export interface History {
  clusterId: string;
  operations: Operation[];
  watchers: Watcher[];
  /** Every change to the workload's keys, read directly from etcd before each compaction and after the run. */
  changes: Change[];
  compactions: number;
  /** Power cuts that were seen to lose an unsynced write. */
  lossyCuts?: number;
  renewals: number;
  lostLeases: LostLease[];
  /** Only where there is a journal. */
  restore?: Restore;
  contacts: Contact[];
  /** In order of their start. */
  sightings: Sighting[];
  /** Stretches that began with most voters answering the harness directly. In order, and without overlap. */
  served: Span[];
  faults: Fault[];
  commands: Command[];
  reductions: Reduction[];
  turns: Turn[];
  /** From each granted `maintenance begin` until its end is asked for. */
  promises: (Span & { target: string })[];
  /** What went wrong outside the checkers' properties: a crash, a hang, a cluster that did not recover. */
  mishaps: string[];
}

export function emptyHistory(clusterId: string): History {
  return {
    clusterId,
    operations: [],
    watchers: [],
    changes: [],
    compactions: 0,
    renewals: 0,
    lostLeases: [],
    contacts: [],
    sightings: [],
    served: [],
    faults: [],
    commands: [],
    reductions: [],
    turns: [],
    promises: [],
    mishaps: [],
  };
}

export function seconds(ms: number): string {
  return `${(ms / 1000).toFixed(3)}s`;
}
