import { type Endpoint, MAX_ENDPOINTS } from "../core/endpoint.ts";
import { isKind, messageOf, QuorateError } from "../core/errors.ts";
import { clientEndpoints, isKineList } from "../core/member.ts";
import { formatDuration } from "../core/units.ts";
import { EtcdError, etcdSaid, wantsCredentials } from "../etcd/errors.ts";
import { listMembers } from "../etcd/membership.ts";
import { getStatus, readThroughQuorum } from "../etcd/status.ts";
import { retry } from "../sys/retry.ts";
import { abortable, after, scope, sleep } from "../sys/time.ts";
import type { Cluster } from "./cluster.ts";
import { assembleView, type ClusterView, requireQuorum, type Sighting } from "./view.ts";

const PATIENCE_MS = 1500;
// A first endpoint that is no member's address is only waited for this long after the members have answered.
const STRAGGLER_MS = 100;
// k3s's election timeout is 5 s, and a member waits up to twice that.
const ELECTION_MS = 10_000;

export interface ObserveOptions {
  signal: AbortSignal;
  /** How long a silent member is waited for before it counts as down. Default: 1.5 s. */
  patienceMs?: number;
  /** Return as soon as this holds. Members that have not answered yet count as down. */
  until?: (view: ClusterView) => boolean;
  /** Skip each member's status: no leader, alarms or sizes. Default: false. */
  listOnly?: boolean;
}

/**
 * Asks the first endpoints, and every member that they name, all at once.
 * It fails only when the signal aborts; see `requireList` and `requireQuorum`.
 */
export async function observe(cluster: Cluster, options: ObserveOptions): Promise<ClusterView> {
  using round = scope(options.signal);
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
    if (view.clusterId !== undefined) anyAnswer.resolve();
    if (options.until?.(view)) return finish();
    const advertised = view.kine
      ? view.members.flatMap(clientEndpoints)
      : addressesToAsk([...sightings.values()], view);
    for (const endpoint of advertised) ask(endpoint, false);
    if ([...sightings.values()].every((sighting) => sighting.settled)) return finish();
    cancelStraggler?.();
    const membersSettled = view.quorum && advertised.every((endpoint) => sightings.get(endpoint.url)?.settled);
    cancelStraggler = membersSettled ? after(STRAGGLER_MS, finish) : undefined;
  };

  for (const endpoint of cluster.access.endpoints) ask(endpoint, true);
  for (const endpoint of cluster.remembered) ask(endpoint, false);
  try {
    await abortable(finished, options.signal);
  } finally {
    cancelStraggler?.();
  }
  const view = current();
  if (view.quorum && !view.kine) cluster.remembered = view.members.flatMap(clientEndpoints);
  return view;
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
  const late = (): EtcdError =>
    new EtcdError("unavailable", client.endpoint, "timeout", `no answer within ${formatDuration(options.patienceMs)}`);
  const failed = (error: unknown): void => {
    sighting.error ??= error instanceof QuorateError
      ? error
      : new QuorateError("failed", messageOf(error), { cause: error });
  };
  using patience = scope(options.signal);
  let cancelTimer = (): void => {};
  const startTimer = (ms: number): void => {
    cancelTimer();
    cancelTimer = after(ms, () => patience.abort(late()));
  };
  try {
    // A slow handshake is no failure while it is our only hope, so alone it gets twice the time.
    const startedAt = performance.now();
    let connected = false;
    startTimer(2 * options.patienceMs);
    anyAnswer.then(() =>
      connected || patience.signal.aborted || startTimer(options.patienceMs - (performance.now() - startedAt))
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
  if (
    !sighting.header && !options.signal.aborted && sighting.error instanceof EtcdError &&
    sighting.error.failure === "timeout"
  ) {
    client.resetIfIdle();
  }
  sighting.settled = true;
  changed();
}

function questionsFor(sighting: Sighting, signal: AbortSignal, options: ObserveOptions): Promise<void>[] {
  const { client } = sighting;
  const call = { signal, timeoutMs: 0 };
  const currentList = async (): Promise<void> => {
    const startedAt = performance.now();
    await readThroughQuorum(client, call);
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
    });
    sighting.header ??= sighting.status.header;
  };
  return [currentList(), localList(), ...(options.listOnly ? [] : [status()])];
}

/** A view to act on. From here on the command stays with this cluster. */
export async function observeQuorum(
  cluster: Cluster,
  options: ObserveOptions,
): Promise<ClusterView & { clusterId: string }> {
  const view = requireQuorum(await observe(cluster, options), cluster.pinnedId);
  const stranger = view.strangers.find(({ first }) => first);
  if (cluster.pinnedId === undefined && stranger) {
    throw new QuorateError(
      "refused",
      `the endpoints belong to two clusters, ${view.clusterId} and ${stranger.clusterId} (${stranger.endpoint.url}); choose one with --cluster-id`,
    );
  }
  cluster.pinnedId = view.clusterId;
  return view;
}

/** Like `observeQuorum`, but sits out an election. A cluster that stays away for longer is reported, not waited for. */
export function findQuorum(
  cluster: Cluster,
  signal: AbortSignal,
  options: Omit<ObserveOptions, "signal"> = {},
): Promise<ClusterView & { clusterId: string }> {
  const giveUpAt = performance.now() + ELECTION_MS;
  // When no address answers at all, there is no election to wait for.
  const when = (error: unknown): boolean =>
    isKind(error, "unavailable") && (error as Error).cause === undefined && performance.now() < giveUpAt;
  return retry(() => observeQuorum(cluster, { ...options, signal }), { signal, when, capMs: 500 });
}
