import { type Endpoint, MAX_ENDPOINTS } from "../core/endpoint.ts";
import { DeadlinePassed, isKind, messageOf, QuorateError } from "../core/errors.ts";
import { clientEndpoints, isKineList } from "../core/member.ts";
import { formatDuration } from "../core/units.ts";
import { EtcdError, etcdSaid, wantsCredentials } from "../etcd/errors.ts";
import { askIdentity } from "../etcd/identity.ts";
import { listMembers } from "../etcd/membership.ts";
import { getStatus, readThroughQuorum } from "../etcd/status.ts";
import { retry } from "../sys/retry.ts";
import { abortable, after, scope, sleep } from "../sys/time.ts";
import type { Cluster } from "./cluster.ts";
import {
  assembleView,
  type ClusterView,
  describeSplit,
  isSilence,
  requireList,
  requireQuorum,
  type Sighting,
} from "./view.ts";

const PATIENCE_MS = 1500;
// Once the members have answered, a first endpoint that is none of their addresses gets as long again as they took,
// within these bounds: a dead one must cost little, but a live one may belong to another cluster.
const STRAGGLER_MS = { min: 100, max: 400 };
// k3s's election timeout is 5 s, and a member waits up to twice that.
export const ELECTION_MS = 10_000;

export interface ObserveOptions {
  signal: AbortSignal;
  /** How long a silent member is waited for before it counts as down. Default: 1.5 s. */
  patienceMs?: number;
  /** How long a connection is waited for while no address has answered. Default: twice `patienceMs`. */
  aloneMs?: number;
  /** Return as soon as this holds. Members that have not answered yet count as down. */
  until?: (view: ClusterView) => boolean;
  /** Skip each member's status: no leader, alarms or sizes. Default: false. */
  listOnly?: boolean;
}

/** Limits under which `observe` gives its view, whatever is silent, before `remainingMs` has passed. */
export function limitsWithin(remainingMs: number): { patienceMs: number; aloneMs: number } {
  const patienceMs = Math.min(PATIENCE_MS, 0.4 * remainingMs);
  return { patienceMs, aloneMs: Math.max(patienceMs, 0.9 * remainingMs - patienceMs) };
}

/**
 * Asks the first endpoints, and every member that they name, all at once.
 * It fails only when the signal aborts; see `requireList` and `requireQuorum`.
 */
export async function observe(cluster: Cluster, options: ObserveOptions): Promise<ClusterView> {
  let view = await look(cluster, options);
  // Answers from before and after a member's removal look like rivals too, but only once.
  // And a member that had no leader as an election was ending may have one now.
  const straddles = view.quorum && view.members.some(({ error }) => etcdSaid(error, "no leader"));
  if (view.rivals || (straddles && !options.until?.(view))) view = await look(cluster, options);
  if (view.quorum && !view.kine) cluster.remembered = view.members.flatMap(clientEndpoints);
  return view;
}

async function look(cluster: Cluster, options: ObserveOptions): Promise<ClusterView> {
  using round = scope(options.signal);
  const startedAt = performance.now();
  const patienceMs = options.patienceMs ?? PATIENCE_MS;
  const sightings = new Map<string, Sighting>();
  const { promise: finished, resolve: finish } = Promise.withResolvers<void>();
  const current = (): ClusterView => assembleView([...sightings.values()], cluster.pinnedId);
  const anyAnswer = Promise.withResolvers<void>();
  let cancelStraggler: (() => void) | undefined;

  const ask = (endpoint: Endpoint, first: boolean): void => {
    if (sightings.has(endpoint.url) || sightings.size >= 4 * MAX_ENDPOINTS) return;
    const sighting: Sighting = { client: cluster.client(endpoint), first, settled: false, up: false };
    sightings.set(endpoint.url, sighting);
    question(sighting, { ...options, patienceMs, signal: round.signal }, anyAnswer.promise, changed);
  };
  const changed = (): void => {
    if (round.signal.aborted) return;
    const view = current();
    const denied = view.failures.some((failure) => failure.kind === "denied");
    if (view.clusterId !== undefined || view.lockedOut || denied) anyAnswer.resolve();
    if (options.until?.(view)) return finish();
    const advertised = view.kine
      ? view.members.flatMap(clientEndpoints)
      : addressesToAsk([...sightings.values()], view);
    for (const endpoint of advertised) ask(endpoint, false);
    if ([...sightings.values()].every((sighting) => sighting.settled)) return finish();
    cancelStraggler?.();
    const membersSettled = view.quorum && advertised.every((endpoint) => sightings.get(endpoint.url)?.settled);
    cancelStraggler = membersSettled
      ? after(Math.min(STRAGGLER_MS.max, Math.max(STRAGGLER_MS.min, performance.now() - startedAt)), finish)
      : undefined;
  };

  for (const endpoint of cluster.access.endpoints) ask(endpoint, true);
  for (const endpoint of cluster.remembered) ask(endpoint, false);
  try {
    await abortable(finished, options.signal);
  } catch (error) {
    if (!(error instanceof DeadlinePassed)) throw error;
    const silent = [...sightings.values()].filter((s) => !s.settled).slice(0, 5).map((s) => s.client.endpoint.url);
    throw new DeadlinePassed(`${error.message}, waiting for ${silent.join(", ")}`);
  } finally {
    cancelStraggler?.();
  }
  return current();
}

function addressesToAsk(sightings: Sighting[], view: ClusterView): Endpoint[] {
  // Without quorum no list is better than another, so all are followed.
  const lists = view.quorum
    ? [view.members]
    : sightings.flatMap(({ list }) => list && list.header.clusterId === view.clusterId ? [list.members] : []);
  return lists.filter((list) => !isKineList(list)).flat().flatMap(clientEndpoints);
}

async function question(
  sighting: Sighting,
  options: ObserveOptions & { patienceMs: number },
  anyAnswer: Promise<void>,
  changed: () => void,
): Promise<void> {
  const { client } = sighting;
  const late = (ms: number): EtcdError =>
    new EtcdError("unavailable", client.endpoint, "timeout", `no answer within ${formatDuration(ms)}`);
  const failed = (error: unknown): void => void (sighting.error ??= known(error));
  using patience = scope(options.signal);
  let cancelTimer = (): void => {};
  const startTimer = (ms: number, spentMs: number = 0): void => {
    cancelTimer();
    cancelTimer = after(Math.max(0, ms - spentMs), () => patience.abort(late(ms)));
  };
  try {
    // A slow handshake is no failure while it is our only hope, so alone it gets more time.
    const startedAt = performance.now();
    let connected = false;
    startTimer(options.aloneMs ?? 2 * options.patienceMs);
    anyAnswer.then(() =>
      connected || patience.signal.aborted || startTimer(options.patienceMs, performance.now() - startedAt)
    );
    await client.connect(patience.signal);
    connected = true;
    startTimer(options.patienceMs);
    await Promise.all(questionsFor(sighting, patience.signal, options).map((answer) => answer.then(changed, failed)));
  } catch (error) {
    failed(error);
  }
  cancelTimer();
  // A connection that a dead peer left behind would stay silent for every later look too.
  if (!sighting.header && !options.signal.aborted && isSilence(sighting.error)) client.resetIfIdle();
  sighting.settled = true;
  changed();
}

function known(error: unknown): QuorateError {
  return error instanceof QuorateError ? error : new QuorateError("failed", messageOf(error), { cause: error });
}

function questionsFor(sighting: Sighting, signal: AbortSignal, options: ObserveOptions): Promise<void>[] {
  const { client } = sighting;
  const call = { signal, timeoutMs: 0 };
  const currentList = async (): Promise<void> => {
    const startedAt = performance.now();
    // etcd drops the reads that were waiting when an election ended; the member is none the worse for it.
    await readThroughQuorum(client, call).catch((error) => {
      if (!etcdSaid(error, "leader changed")) throw error;
      return readThroughQuorum(client, call);
    });
    const readMs = performance.now() - startedAt;
    const list = await listMembers(client, call);
    Object.assign(sighting, { up: true, readMs, list, header: list.header });
  };
  const localList = async (): Promise<void> => {
    const list = await listMembers(client, call);
    sighting.list ??= list;
    sighting.header ??= list.header;
  };
  const status = async (): Promise<void> => {
    // A learner cannot log in, but accepts the token that another member gives us meanwhile.
    sighting.status = await getStatus(client, call).catch(async (error) => {
      if (!client.transport.login || !(wantsCredentials(error) || etcdSaid(error, "learner"))) throw error;
      while (client.transport.login.token === undefined) await sleep(20, signal);
      return getStatus(client, call);
    }).catch((error) => {
      throw sighting.statusError = known(error);
    });
    sighting.header ??= sighting.status.header;
  };
  // Without quorum nobody can log in, and some versions then answer none of the questions above.
  const identity = async (): Promise<void> => {
    const header = await askIdentity(client, call).catch(() => undefined);
    if (header) Object.assign(sighting, { identified: true, header: sighting.header ?? header });
  };
  return [
    currentList(),
    localList(),
    ...(options.listOnly ? [] : [status()]),
    ...(client.transport.login ? [identity()] : []),
  ];
}

/** A view to act on. From here on the command stays with this cluster. */
export async function observeQuorum(
  cluster: Cluster,
  options: ObserveOptions,
): Promise<ClusterView & { clusterId: string }> {
  const seen = requireList(await observe(cluster, options), cluster.pinnedId);
  const stranger = seen.strangers.find(({ first }) => first);
  if (cluster.pinnedId === undefined && stranger) {
    throw new QuorateError(
      "refused",
      `the endpoints belong to two clusters, ${seen.clusterId} and ${stranger.clusterId} (${stranger.endpoint.url}); choose one with --cluster-id`,
    );
  }
  if (seen.rivals) throw new QuorateError("refused", describeSplit(seen.rivals));
  const view = requireQuorum(seen, cluster.pinnedId);
  cluster.pinnedId = view.clusterId;
  return view;
}

/** Like `observeQuorum`, but sits out an election or a stall. A cluster that stays away for longer is reported, not waited for. */
export function findQuorum(
  cluster: Cluster,
  signal: AbortSignal,
  options: Omit<ObserveOptions, "signal"> = {},
): Promise<ClusterView & { clusterId: string }> {
  const giveUpAt = performance.now() + ELECTION_MS;
  // A stall can pass like an election. When nothing listens at any address, there is nothing to wait for.
  const mayPass = ({ cause }: Error): boolean => cause === undefined || isSilence(cause);
  const when = (error: unknown): boolean =>
    isKind(error, "unavailable") && mayPass(error as Error) && performance.now() < giveUpAt;
  const aloneMs = cluster.transport.dialTimeoutMs;
  return retry(() => observeQuorum(cluster, { aloneMs, ...options, signal }), { signal, when, capMs: 500 });
}
