// How a command waits for its node.
import { type ErrorKind, isKind, QuorateError } from "../../core/errors.ts";
import type { NodeStatus } from "../../discovery/presets/node.ts";
import type { Reporting } from "../../sys/log.ts";
import { sleep, tidyUp } from "../../sys/time.ts";
import { type Observation, observeNode, refuseOlderNode, sendRequest } from "../control/client.ts";
import type { ControlRequest } from "../control/protocol.ts";
import { type ChangeRequest, type SavedState, transitions } from "../rules/state.ts";
import { pendingStart } from "../service/systemd.ts";
import type { NodeStore } from "../state/store.ts";
import { StoreWriter } from "../state/writer.ts";

const POLL_MS = 100;
// systemd begins to start a node again within this. The start itself takes as long as the machine needs.
const ABSENCE_MS = 10_000;
const SYSTEMD_POLL_MS = 1000;
const SLOW_START = 'waiting: for systemd to start it; see "systemctl list-jobs" and "journalctl -u quorate-node"';

export interface Watching extends Reporting {
  env: Record<string, string>;
}

/** Logs what the node says of itself until `check` has a result. At the deadline, the error has its last words. */
export async function watchNode<T>(
  store: NodeStore,
  { signal, log, env }: Watching,
  check: (seen: Observation) => Promise<T | undefined> | T | undefined,
): Promise<T> {
  let said = "not running yet";
  let firstStart: string | undefined;
  const say = (words: string, aloud: boolean): void => {
    if (aloud && words !== said) log.info(words);
    said = words;
  };
  for (let expectedBy = performance.now() + ABSENCE_MS;;) {
    const seen = await observeNode(store);
    const result = await check(seen);
    if (result !== undefined) return result;
    if (seen.node !== "absent") {
      const { state, why } = seen.status!;
      say(`${state}: ${why}`, state !== "serving" && !(seen.node === "silent" && state === "starting"));
      expectedBy = performance.now() + ABSENCE_MS;
      firstStart = undefined;
    } else if (performance.now() > expectedBy) {
      const start = await pendingStart(store, env);
      const starting = start !== undefined && start === (firstStart ??= start);
      // The start may have ended since the first look at the lock.
      if (!starting && !await store.isRunning()) {
        throw new QuorateError("unavailable", 'the node is not running; see "journalctl -u quorate-node"');
      }
      if (starting) say(SLOW_START, true);
      expectedBy = performance.now() + SYSTEMD_POLL_MS;
    }
    await sleep(POLL_MS, signal).catch((cause) => {
      throw cause instanceof QuorateError
        ? new QuorateError(cause.kind, `${cause.message}; the node is ${said}`)
        : cause;
    });
  }
}

/** Waits until the node serves on the settings with this digest, or on any. A failure from before `sinceMs` is an old one. */
export function awaitServing(
  store: NodeStore,
  { digest, sinceMs }: { digest?: string; sinceMs: number },
  watching: Watching,
): Promise<NodeStatus> {
  return watchNode(store, watching, async ({ node, status }) => {
    if (!status || (digest ?? status.settings) !== status.settings) return undefined;
    if (node === "absent" && status.atMs < sinceMs) return undefined;
    if (status.state === "failed") throw new QuorateError((status.kind ?? "failed") as ErrorKind, status.why);
    if (node === "absent") return undefined;
    if (status.state === "out" && !(await store.readState()).mayRejoin) {
      // A rejoin may have ended since that look.
      if ((await observeNode(store)).status?.state === "out") throw new QuorateError("refused", status.why);
    }
    return status.state === "serving" ? status : undefined;
  });
}

/** Sends a request that may arrive twice, and waits out a node that is starting. */
export function deliver(store: NodeStore, request: ControlRequest, watching: Watching): Promise<NodeStatus> {
  return watchNode(store, watching, (seen) => {
    refuseOlderNode(seen);
    if (seen.node !== "answers") return undefined;
    return sendRequest(store, request, watching.signal)
      .catch((error) => isKind(error, "unavailable") ? undefined : Promise.reject(error));
  });
}

/** The change that the node waits to try, or tries. */
export function pendingChange({ request, trial }: SavedState): ChangeRequest | undefined {
  return request ?? (trial?.failure ? undefined : trial?.change);
}

export async function requestChange(
  store: NodeStore,
  wish: Omit<ChangeRequest, "id">,
  watching: Watching,
): Promise<void> {
  const id = crypto.randomUUID();
  await awaitAnswer(store, id, watching, () => deliver(store, { verb: "change", change: { ...wish, id } }, watching));
}

/** Takes the request back if the wait ends first. */
export async function awaitAnswer(
  store: NodeStore,
  id: string,
  watching: Watching,
  send?: () => Promise<unknown>,
): Promise<void> {
  try {
    await send?.();
    await watchNode(store, watching, async () => {
      const { request, trial, answer } = await store.readState();
      if (request?.id === id || trial?.change.id === id) return undefined;
      if (answer?.id !== id) throw new QuorateError("refused", "another command has changed the node meanwhile");
      if (answer.kind) throw new QuorateError(answer.kind, answer.message);
      return true;
    });
  } catch (error) {
    await tidyUp((signal) => withdraw(store, id, { ...watching, signal }));
    const left = await store.readState().then(pendingChange, () => undefined);
    if (left?.id === id) watching.log.warn('the node goes on with this change; see "quorate node status"');
    throw error;
  }
}

async function withdraw(store: NodeStore, id: string, watching: Watching): Promise<void> {
  if ((await store.readState()).request?.id !== id) return;
  if (await store.isRunning()) return void await deliver(store, { verb: "withdraw", id }, watching);
  using writer = await StoreWriter.tryOpen(store, watching.log);
  await writer?.apply(transitions.withdrawRequest(id));
}
