// What a node must not forget, and every way in which that changes. Each transition is one atomic write.
import { createHash } from "node:crypto";
import type { ErrorKind } from "../../core/errors.ts";
import { changedFlags, FOLDER_FLAGS, mergeFlags, valuesOfFlag } from "./flags.ts";

/**
 * - empty: it has never had a member.
 * - founding: it makes the cluster with this token, which nobody else has heard of yet.
 * - joining: its data, if any, is a learner's that has not been seen as a voter.
 * - member: it is a voter, or has been one.
 */
export type ActivePhase = { name: "empty" | "joining" | "member" } | { name: "founding"; token: string };
export type Phase = ActivePhase | { name: "left"; before: ActivePhase };

export interface Secrets {
  token?: string;
  datastore?: string;
  s3Credentials?: string;
  password?: string;
}

export interface Configuration {
  flags: string[];
  secrets: Secrets;
}

/** From a command to the running node, which carries it out even if the command is killed. */
export interface ChangeRequest {
  id: string;
  /** A digest of the saved flags that it was made against. */
  basis: string;
  /** Either new settings, or the etcd program to restart on. */
  settings?: Configuration;
  program?: string;
  /** The service's unit has changed, and only a new process runs under it. */
  newProcess: boolean;
  allowOutage: boolean;
  force: boolean;
  /** How long the node gets to serve on it. */
  patienceMs: number;
}

/** A change that runs, and is not saved yet. With a `failure`, the saved settings run again. */
export interface Trial {
  change: ChangeRequest;
  restartsChild: boolean;
  failure?: ChangeOutcome;
}

export interface ChangeOutcome {
  message: string;
  /** Absent if it succeeded, or if etcd itself has failed. */
  kind?: ErrorKind;
}

export type RepairKind =
  | "data"
  | "member"
  | "file"
  | "address"
  | "clock"
  | "program"
  | "learner"
  | "defrag"
  | "nospace";

/** Something that the node has done by itself. */
export interface Repair {
  kind: RepairKind;
  atMs: number;
  what: string;
}

export interface SavedState {
  flags: string[];
  phase: Phase;
  /** What only the operator's own `node up` allows, each for one use. */
  mayFound: boolean;
  mayRejoin: boolean;
  /** The etcd that last served the data. */
  etcdVersion?: string;
  /** Where the disk was mounted, if the data has one of its own. */
  dataMount?: string;
  /** The same for the log. */
  walMount?: string;
  /** Why etcd must not run on the data again: a majority has other data, or its member has run on another copy. */
  unfit?: { kind: "outvoted" | "copy"; why: string };
  /** The last of each kind. */
  repairs?: Repair[];
  /** The name of its entry in etcd. */
  publishedName?: string;
  /** What the last `node reset` was asked, the peers of that day, and the etcd that read the node's own data. */
  reset?: { request: string; peers: string[]; etcdVersion?: string };
  request?: ChangeRequest;
  trial?: Trial;
  /** To the last request that has ended. */
  answer?: ChangeOutcome & { id: string };
}

export type Mounts = Pick<SavedState, "dataMount" | "walMount">;

export type Transition = (state: SavedState) => SavedState;

export const NEW_NODE: SavedState = { flags: [], phase: { name: "empty" }, mayFound: false, mayRejoin: false };

export function hasEverJoined({ phase }: SavedState): boolean {
  return (phase.name === "left" ? phase.before : phase).name !== "empty";
}

export function lastRepairMs({ repairs = [] }: SavedState, kind: RepairKind): number {
  return repairs.find((repair) => repair.kind === kind)?.atMs ?? -Infinity;
}

/** Tells whether a node runs on these flags and secrets. */
export function digestOf({ flags, secrets: { token, datastore, s3Credentials, password } }: Configuration): string {
  // A secret that a node does not have leaves its digest as earlier releases made it.
  const later = [s3Credentials, password];
  const files = [token, datastore, ...later.slice(0, later.findLastIndex((secret) => secret !== undefined) + 1)];
  const all = [flags, ...files.map((secret) => secret && `${secret}\n`)];
  return createHash("sha256").update(JSON.stringify(all)).digest("hex");
}

/** The token stays the saved one, since the cluster may have changed it after the request was made. */
export function withChange(saved: Configuration, { settings, program }: ChangeRequest): Configuration {
  if (!settings) return { ...saved, flags: mergeFlags(saved.flags, [`--etcd=${program}`]) };
  return { ...settings, secrets: { ...settings.secrets, token: saved.secrets.token } };
}

/** The settings on trial, or else the saved ones. */
export function configurationToRun({ flags, trial }: SavedState, secrets: Secrets): Configuration {
  const saved = { flags, secrets };
  return trial && trial.failure === undefined ? withChange(saved, trial.change) : saved;
}

/** Ends the request and the trial, if `when` holds for them. */
function endChanges(state: SavedState, outcome: ChangeOutcome, when: (change: ChangeRequest) => boolean): SavedState {
  const { request, trial } = state;
  const ended = [request, trial?.change].filter((change) => change !== undefined).filter(when);
  if (ended.length === 0) return state;
  return {
    ...state,
    request: ended.includes(request!) ? undefined : request,
    trial: ended.includes(trial?.change!) ? undefined : trial,
    answer: { id: ended[0].id, ...outcome },
  };
}

const DATA_ASIDE =
  'the member\'s data has been moved aside meanwhile; "quorate node status" says why, and what follows';

const NO_MOUNTS: Mounts = { dataMount: undefined, walMount: undefined };
const OVERTAKEN: ChangeOutcome = { kind: "refused", message: "another command has changed the node meanwhile" };
const change = (fields: Partial<SavedState>): Transition => (state) => ({ ...state, ...fields });

export const transitions = {
  /** By a command, while the node does not run. An upgrade of etcd goes on, unless it is given another program. */
  saveFlags: (flags: string[]): Transition => (state) => {
    const sameProgram = String(valuesOfFlag(flags, "--etcd")) === String(valuesOfFlag(state.flags, "--etcd"));
    const ended = endChanges(state, OVERTAKEN, ({ settings }) => settings !== undefined || !sameProgram);
    const moved = changedFlags(state.flags, flags, FOLDER_FLAGS).length > 0;
    return { ...moved ? transitions.recordMounts({})(ended) : ended, flags };
  },

  /** The operator has run `node up`. `loneAndEmpty`: it has no peer to ask, and no data. */
  permit: (wish: { loneAndEmpty: boolean; proxy: boolean; rejoin: boolean }): Transition => (state) => {
    const { phase } = state;
    const left = phase.name === "left";
    return {
      ...state,
      phase: left ? phase.before : phase,
      mayFound: wish.loneAndEmpty && (phase.name === "empty" || left || wish.rejoin || state.mayFound),
      mayRejoin: state.mayRejoin || wish.rejoin || (left && wish.proxy),
    };
  },
  permitRejoin: change({ mayRejoin: true }),
  dropPermits: change({ mayFound: false, mayRejoin: false }),

  /** It has been given another cluster's token. */
  forgetCluster: ({ flags }: SavedState): SavedState => ({ ...NEW_NODE, flags }),

  /** Its data has been moved aside, so any etcd may run next. */
  forgetData: (state: SavedState): SavedState => ({
    ...endChanges(state, { kind: "failed", message: DATA_ASIDE }, ({ program }) => !!program),
    etcdVersion: undefined,
    unfit: undefined,
    mayRejoin: false,
  }),
  markUnfit: (unfit: SavedState["unfit"]): Transition => change({ unfit }),
  recordMounts: ({ dataMount, walMount }: Mounts): Transition => change({ dataMount, walMount }),
  recordRepair: (repair: Repair): Transition => (state) => ({
    ...state,
    repairs: [...(state.repairs ?? []).filter(({ kind }) => kind !== repair.kind), repair],
  }),

  beginFounding: (token: string): Transition =>
    change({
      phase: { name: "founding", token },
      mayFound: false,
      etcdVersion: undefined,
      reset: undefined,
      unfit: undefined,
      ...NO_MOUNTS,
    }),
  beginJoining: change({ phase: { name: "joining" }, etcdVersion: undefined, ...NO_MOUNTS }),
  becomeMember: change({ phase: { name: "member" } }),
  recordVersion: (etcdVersion: string | undefined): Transition => change({ etcdVersion }),
  recordPublishedName: (publishedName: string): Transition => change({ publishedName }),

  leave: (state: SavedState): SavedState => ({
    ...transitions.dropPermits(endChanges(state, OVERTAKEN, () => true)),
    phase: state.phase.name === "left" ? state.phase : { name: "left", before: state.phase },
    etcdVersion: undefined,
  }),

  reset: (flags: string[], reset: SavedState["reset"]): Transition => (state) => ({
    ...NEW_NODE,
    flags,
    phase: { name: "member" },
    reset,
    dataMount: state.dataMount,
    walMount: state.walMount,
    answer: endChanges(state, OVERTAKEN, () => true).answer,
  }),

  acceptRequest: (request: ChangeRequest): Transition => (state) => ({
    ...endChanges(state, OVERTAKEN, () => true),
    request,
  }),
  withdrawRequest: (id: string): Transition => (state) =>
    endChanges(
      state,
      { kind: "refused", message: "the request was taken back" },
      (each) => each === state.request && each.id === id,
    ),
  beginTrial: (trial: Trial): Transition => (state) =>
    state.request?.id === trial.change.id ? { ...state, request: undefined, trial } : state,
  /** The node died between its turn and the restart, so the turn is taken again. */
  requeueTrial: (state: SavedState): SavedState => ({ ...state, request: state.trial?.change, trial: undefined }),
  failTrial: (failure: ChangeOutcome): Transition => (state) => ({
    ...state,
    trial: state.trial && { ...state.trial, failure },
  }),

  /** Answers a request or a trial. With `flags`, those are saved. */
  endChange: (id: string, outcome: ChangeOutcome, flags?: string[]): Transition => (state) => {
    const ended = endChanges(state, outcome, (each) => each.id === id);
    return ended === state ? state : { ...ended, flags: flags ?? state.flags };
  },
};
