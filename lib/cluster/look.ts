import { type Endpoint, MAX_ENDPOINTS } from "../core/endpoint.ts";
import { DeadlinePassed, messageOf, QuorateError } from "../core/errors.ts";
import { clientEndpoints, isKineList } from "../core/member.ts";
import { formatDuration } from "../core/units.ts";
import { EtcdClient } from "../etcd/client.ts";
import { EtcdError, etcdSaid, wantsCredentials } from "../etcd/errors.ts";
import { markLog } from "../etcd/maintenance.ts";
import { listMembers } from "../etcd/membership.ts";
import { askIdentity, getStatus, readThroughQuorum } from "../etcd/status.ts";
import { abortable, after, scope, sleep } from "../sys/time.ts";
import { logsDiffer } from "./identity.ts";
import { assembleView, type ClusterView, isSilence, type Sighting } from "./view.ts";

const PATIENCE_MS = 1500;
// Once the members have answered, a first endpoint that is none of their addresses gets as long again as they took,
// within these bounds: a dead one must cost little, but a live one may belong to another cluster.
const STRAGGLER_MS = { min: 100, max: 400 };
const PROOF_MS = 1000;
const PROOF_ROUNDS = 3;

export interface LookOptions {
  signal: AbortSignal;
  /** How long a silent member is waited for before it counts as down. Default: 1.5 s. */
  patienceMs?: number;
  /** How long a connection is waited for while no address has answered. Default: twice `patienceMs`. */
  aloneMs?: number;
  /** Return as soon as this holds. Members that have not answered yet count as down. */
  enough?: (view: ClusterView) => boolean;
  /** Skip each member's status: no leader, alarms or sizes. Default: false. */
  listOnly?: boolean;
}

/** Limits under which a look gives its view, whatever is silent, before `remainingMs` has passed. */
export function limitsWithin(remainingMs: number): { patienceMs: number; aloneMs: number } {
  const patienceMs = Math.min(PATIENCE_MS, 0.4 * remainingMs);
  return { patienceMs, aloneMs: Math.max(patienceMs, 0.9 * remainingMs - patienceMs) };
}

interface Where {
  first: Endpoint[];
  remembered: Endpoint[];
  expectedId: string | undefined;
}

/** Asks the first endpoints, and every member that they name, all at once. */
export class Lookout {
  /** Until it has once seen a quorum, it does not stop at the first member up: the next might be a rival. */
  #thorough = true;
  readonly #provenSame = new Set<string>();

  constructor(
    readonly clientAt: (endpoint: Endpoint) => EtcdClient,
    readonly logInApart: (client: EtcdClient) => boolean,
  ) {}

  async look(where: Where, options: LookOptions): Promise<ClusterView> {
    let view = await this.#lookOnce(where, options);
    // Answers from before and after a member's removal look like rivals too, but only once.
    // And a member that had no leader as an election was ending may have one now.
    const straddles = view.quorum && view.members.some(({ error }) => etcdSaid(error, "no leader"));
    if (view.rivals || (straddles && !options.enough?.(view))) view = await this.#lookOnce(where, options);
    this.#thorough = view.rivals !== undefined || (this.#thorough && !view.quorum);
    return view;
  }

  async #lookOnce(where: Where, options: LookOptions): Promise<ClusterView> {
    const sightings = await askAll(this.clientAt, where, { ...options, thorough: this.#thorough });
    const doubles = sharingAMember(sightings);
    let loggedInAnew = false;
    for (const { client } of doubles.flat()) loggedInAnew = this.logInApart(client) || loggedInAnew;
    if (loggedInAnew) return await this.#lookOnce(where, options);
    for (const [first, ...others] of doubles.map((group) => group.filter(({ up }) => up))) {
      for (const other of others) {
        const pair = [first, other].map(({ client }) => client.endpoint.url).sort().join();
        const apart = !this.#provenSame.has(pair) && await proveApart(first.client, other.client, options.signal);
        if (apart) other.apartFrom = first;
        else if (apart === false) this.#provenSame.add(pair);
      }
    }
    return assembleView(sightings, where.expectedId);
  }
}

/** The groups of addresses that claim one member, which is up at one of them at least. */
function sharingAMember(sightings: Sighting[]): Sighting[][] {
  const named = sightings.filter(({ header }) => header && header.clusterId !== "0");
  const groups = Map.groupBy(named, ({ header }) => `${header!.clusterId} ${header!.memberId}`).values();
  return [...groups].filter((group) => group.length > 1 && group.some(({ up }) => up));
}

/** Whether two addresses that claim one member have different raft logs. There is no verdict if either fails. */
export async function proveApart(a: EtcdClient, b: EtcdClient, signal: AbortSignal): Promise<boolean | undefined> {
  // Behind a balancer of calls, one mark may be read from a member that lags, so a difference must show each time.
  for (let round = 0; round < PROOF_ROUNDS; round++) {
    using limit = scope(signal, PROOF_MS);
    const mark = (client: EtcdClient): Promise<number> => markLog(client, { signal: limit.signal });
    try {
      const differ = logsDiffer(await mark(a), await mark(b), await mark(a));
      if (!differ) return differ;
    } catch {
      return undefined;
    }
  }
  return true;
}

async function askAll(
  clientAt: (endpoint: Endpoint) => EtcdClient,
  where: Where,
  options: LookOptions & { thorough: boolean },
): Promise<Sighting[]> {
  using round = scope(options.signal);
  const startedAt = performance.now();
  const patienceMs = options.patienceMs ?? PATIENCE_MS;
  const sightings = new Map<string, Sighting>();
  const { promise: finished, resolve: finish } = Promise.withResolvers<void>();
  const anyAnswer = Promise.withResolvers<void>();
  let cancelStraggler: (() => void) | undefined;

  const ask = (endpoint: Endpoint, first: boolean): void => {
    if (sightings.has(endpoint.url) || sightings.size >= 4 * MAX_ENDPOINTS) return;
    const sighting: Sighting = { client: clientAt(endpoint), first, settled: false, up: false };
    sightings.set(endpoint.url, sighting);
    question(sighting, { ...options, patienceMs, signal: round.signal }, anyAnswer.promise, changed);
  };
  const changed = (): void => {
    if (round.signal.aborted) return;
    const view = assembleView([...sightings.values()], where.expectedId);
    const denied = view.failures.some((failure) => failure.kind === "denied");
    if (view.clusterId !== undefined || view.lockedOut || denied) anyAnswer.resolve();
    const enough = options.enough?.(view);
    if (enough && !(options.thorough && view.quorum)) return finish();
    const advertised = view.kine
      ? view.members.flatMap(clientEndpoints)
      : addressesToAsk([...sightings.values()], view);
    for (const endpoint of advertised) ask(endpoint, false);
    if ([...sightings.values()].every((sighting) => sighting.settled)) return finish();
    cancelStraggler?.();
    const membersSettled = view.quorum && advertised.every((endpoint) => sightings.get(endpoint.url)?.settled);
    const suspect = options.thorough && sharingAMember([...sightings.values()]).flat().some(({ settled }) => !settled);
    cancelStraggler = (membersSettled || enough) && !suspect
      ? after(Math.min(STRAGGLER_MS.max, Math.max(STRAGGLER_MS.min, performance.now() - startedAt)), finish)
      : undefined;
  };

  for (const endpoint of where.first) ask(endpoint, true);
  for (const endpoint of where.remembered) ask(endpoint, false);
  try {
    await abortable(finished, options.signal);
  } catch (error) {
    if (!(error instanceof DeadlinePassed)) throw error;
    const silent = [...sightings.values()].filter((s) => !s.settled).slice(0, 5).map((s) => s.client.endpoint.url);
    throw new DeadlinePassed(`${error.message}, waiting for ${silent.join(", ")}`);
  } finally {
    cancelStraggler?.();
  }
  // Copies, since an answer may still arrive.
  return [...sightings.values()].map((sighting) => ({ ...sighting }));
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
  options: LookOptions & { patienceMs: number },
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

function questionsFor(sighting: Sighting, signal: AbortSignal, options: LookOptions): Promise<void>[] {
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
