import {
  HOLD_FORMAT,
  HOLD_KEY,
  MAINTENANCE,
  parseReservation,
  type Reservation,
  RESERVATION_KEY,
} from "../../coordination/records.ts";
import { isKind, messageOf, orUndefined } from "../../core/errors.ts";
import { followKeys } from "../../etcd/kv.ts";
import { type Logger, sayingOnce } from "../../sys/log.ts";
import { backoffMs } from "../../sys/retry.ts";
import { onAbort, scope, sleepUnlessAborted } from "../../sys/time.ts";
import type { Drainer, HealthyMember } from "./drainer.ts";
import { ProxyRegistration } from "./registration.ts";

// Missing rights and alarms last, and each try leaves a line in etcd's log.
const REFUSED_PAUSE_MS = 10_000;
// While connections have nowhere better to go.
const DRAIN_AGAIN_MS = 200;
// A task that has run this long was working. Its first answer proves less: a watch may fail after every read.
const STEADY_MS = 5000;

export interface ProxyAgentOptions {
  signal: AbortSignal;
  log: Logger;
  /** False writes nothing to etcd. Marks are still followed, but no command waits for this proxy. */
  register: boolean;
}

/** Keeps a proxy in the registry and makes it obey drain marks and holds. It never rejects, and ends with the signal. */
export async function runProxyAgent(proxy: Drainer, options: ProxyAgentOptions): Promise<void> {
  const registration = options.register ? new ProxyRegistration(proxy.listens) : undefined;
  const onMember = (failure: string, task: MemberTask): Promise<void> => keepRunning(proxy, failure, task, options);
  await Promise.all([
    onMember(
      "cannot follow drain marks, so maintenance will not move this proxy's clients",
      drainFollower(proxy, registration, options),
    ),
    onMember("cannot follow leader hand-overs", holdFollower(proxy, registration)),
    registration && onMember(
      "cannot register, so maintenance will not wait for this proxy",
      ({ client }, signal) => registration.keep(client, signal),
    ),
    registration && onMember(
      "cannot follow its entry in the registry",
      ({ client }, signal) => registration.follow(client, signal),
    ),
    registration && reportFailingMembers(proxy, registration, options.signal),
  ]);
  proxy.release();
  await registration?.withdraw();
}

async function reportFailingMembers(proxy: Drainer, registration: ProxyRegistration, stop: AbortSignal): Promise<void> {
  for (let reported = ""; await proxy.changed(stop);) {
    const found = proxy.failingMembers();
    const members = found.failing?.join() ?? "";
    if (members !== reported) registration.acknowledge(found);
    reported = members;
  }
}

/** Runs until it fails or its signal aborts. */
type MemberTask = (member: HealthyMember, signal: AbortSignal) => Promise<void>;

/** Runs the task on a healthy member, and again on the next one whenever that member is lost. */
async function keepRunning(
  proxy: Drainer,
  failure: string,
  task: MemberTask,
  { signal, log }: ProxyAgentOptions,
): Promise<void> {
  let failures = 0;
  const once = sayingOnce(log);
  while (!signal.aborted) {
    using session = scope(signal);
    const startedAt = performance.now();
    try {
      const member = await proxy.healthyMember(signal);
      onAbort(session.signal, onAbort(member.lost, () => session.abort()));
      await task(member, session.signal);
    } catch (error) {
      if (performance.now() - startedAt >= STEADY_MS) {
        failures = 0;
        once.forget();
      }
      const lasting = !session.signal.aborted && isKind(error, "denied", "read-only");
      if (!session.signal.aborted) (lasting ? once.warn : log.debug)(failure, { reason: messageOf(error) });
      if (session.signal.aborted) await sleepUnlessAborted(1, signal);
      else await sleepUnlessAborted(lasting ? REFUSED_PAUSE_MS : backoffMs(failures++, Math.random()), session.signal);
    }
  }
}

function drainFollower(
  proxy: Drainer,
  registration: ProxyRegistration | undefined,
  { signal: stop, log }: ProxyAgentOptions,
): MemberTask {
  // It outlives each watch: draining the member that carries the watch is what ends it.
  let current: Reservation | undefined;
  const obey = async (mark: Reservation | undefined): Promise<void> => {
    for (let first = true; current === mark; first = false) {
      const { remaining } = await proxy.setDrained(
        mark?.memberId,
        mark?.operation === MAINTENANCE ? "restarts" : "pauses",
      );
      if (!mark || current !== mark) return;
      if (first || remaining === 0) registration?.acknowledge({ drainAck: mark.revision, remaining });
      if (remaining === 0 || !await sleepUnlessAborted(DRAIN_AGAIN_MS, stop)) return;
    }
  };
  const follow = (mark: Reservation | undefined): void => {
    if (mark?.revision === current?.revision && mark?.token === current?.token) return;
    const { memberId, memberName, holder, operation } = (mark ?? current)!;
    log.info(mark ? "draining a member" : "the drain has ended", { member: memberName, memberId, holder, operation });
    current = mark;
    obey(mark).catch((error) => log.warn("could not drain a member", { reason: messageOf(error) }));
  };
  return async ({ client, clusterId }, signal) => {
    try {
      for await (const [kv] of followKeys(client, { key: RESERVATION_KEY }, signal)) {
        const reservation = proxy.reservation = kv && orUndefined(() => parseReservation(kv));
        const drains = reservation?.drain && reservation.memberId && reservation.clusterId === clusterId;
        follow(drains ? reservation : undefined);
        proxy.admitClients();
      }
    } catch (error) {
      // The mark's end would never be seen, and the member would stay drained for good.
      if (isKind(error, "denied")) {
        proxy.reservation = undefined;
        follow(undefined);
        proxy.admitClients();
      }
      throw error;
    }
  };
}

function holdFollower(proxy: Drainer, registration: ProxyRegistration | undefined): MemberTask {
  let current: number | undefined;
  return async ({ client, clusterId }, signal) => {
    for await (const [kv] of followKeys(client, { key: HOLD_KEY }, signal)) {
      const hold = kv && HOLD_FORMAT.tryDecode(kv.value);
      const revision = hold?.clusterId === clusterId ? kv.modRevision : undefined;
      if (revision === current) continue;
      current = revision;
      if (revision === undefined) proxy.release();
      else {
        const acknowledge = (): void => void (current === revision && registration?.acknowledge({ holdAck: revision }));
        proxy.hold(hold!.maxMs).then(acknowledge, () => {});
      }
    }
  };
}
