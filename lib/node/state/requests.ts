// Commands ask the running node by files in its folder, so whoever may write there may ask, and there is no socket to guard.
import { type ErrorKind, messageOf, QuorateError } from "../../core/errors.ts";
import { type NodeStatus, readNodeStatus } from "../../discovery/presets/node.ts";
import type { Reporting } from "../../sys/log.ts";
import { rest, type Scope, scope, sleep } from "../../sys/time.ts";
import { pendingStart } from "../service/systemd.ts";
import type { NodeFolder } from "./folder.ts";
import { ANSWER_FORMAT, type NodeRequest, REQUEST_FORMAT } from "./records.ts";

const POLL_MS = 100;
const IDLE_POLL_MS = 500;
// systemd begins to start a node again within this. The start itself takes as long as the machine needs.
const ABSENCE_MS = 10_000;
const SYSTEMD_POLL_MS = 1000;
const SLOW_START = 'waiting: for systemd to start it; see "systemctl list-jobs" and "journalctl -u quorate-node"';

interface Watching extends Reporting {
  env: Record<string, string>;
}

export function pendingRequest(folder: NodeFolder): Promise<NodeRequest | undefined> {
  return folder.read("request.json", REQUEST_FORMAT).catch(() => undefined);
}

/** A rest that a new request cuts short. False means stop. */
export async function restUnlessAsked(folder: NodeFolder, ms: number, signal: AbortSignal): Promise<boolean> {
  for (let leftMs = ms; leftMs > 0; leftMs -= IDLE_POLL_MS) {
    if (!await rest(Math.min(leftMs, IDLE_POLL_MS), signal) || await pendingRequest(folder)) break;
  }
  return !signal.aborted;
}

/** Its signal aborts when the command takes its request back. */
export function whileWanted(folder: NodeFolder, { id }: NodeRequest, signal: AbortSignal): Scope {
  const wanted = scope(signal);
  (async () => {
    while (await rest(POLL_MS, wanted.signal)) {
      if ((await pendingRequest(folder))?.id !== id) {
        wanted.abort(new QuorateError("failed", "the request was taken back"));
      }
    }
  })();
  return wanted;
}

/** `outcome` is what was done, or the error. */
export async function answerRequest(folder: NodeFolder, id: string, outcome: unknown): Promise<void> {
  const kind = typeof outcome === "string" ? undefined : outcome instanceof QuorateError ? outcome.kind : "failed";
  try {
    await folder.write("answer.json", ANSWER_FORMAT, { id, kind, message: messageOf(outcome) });
  } finally {
    if ((await pendingRequest(folder))?.id === id) await folder.remove("request.json");
  }
}

/** Gives what the node did. The same request from a command that was killed is taken up, and not made twice. */
export async function askOwnNode(
  folder: NodeFolder,
  wish: Omit<NodeRequest, "id">,
  watching: Watching,
): Promise<string> {
  const earlier = await pendingRequest(folder);
  const resumes = earlier && earlier.program === wish.program && String(earlier.flags) === String(wish.flags);
  const id = resumes ? earlier.id : crypto.randomUUID();
  if (!resumes) await folder.write("request.json", REQUEST_FORMAT, { ...wish, id });
  return await awaitAnswer(folder, id, watching);
}

/** Takes the request back if the wait ends first. */
export async function awaitAnswer(folder: NodeFolder, id: string, watching: Watching): Promise<string> {
  try {
    return await watchNode(folder, watching, async () => {
      const replaced = (await pendingRequest(folder))?.id !== id;
      const answer = await folder.read("answer.json", ANSWER_FORMAT);
      if (answer?.id === id && answer.kind) throw new QuorateError(answer.kind as ErrorKind, answer.message);
      if (answer?.id === id) return answer.message;
      if (replaced) {
        throw new QuorateError("refused", "another command has asked the node for something else meanwhile");
      }
    });
  } finally {
    if (watching.signal.aborted) {
      watching.log.warn('if the node has had its turn, it goes on; see "quorate node status"');
    }
    if ((await pendingRequest(folder))?.id === id) await folder.remove("request.json");
  }
}

/** Logs what the node says of itself until `check` has a result. At the deadline, the error has its last words. */
async function watchNode<T>(
  folder: NodeFolder,
  { signal, log, env }: Watching,
  check: (status: NodeStatus | undefined) => Promise<T | undefined> | T | undefined,
): Promise<T> {
  let said = "not running yet";
  let firstStart: string | undefined;
  const say = (words: string, aloud: boolean): void => {
    if (aloud && words !== said) log.info(words);
    said = words;
  };
  for (let expectedBy = performance.now() + ABSENCE_MS;;) {
    const status = await readNodeStatus(folder.path);
    const running = await folder.isLocked("node");
    const result = await check(status);
    if (result !== undefined) return result;
    if (running) {
      if (status) say(`${status.state}: ${status.why}`, status.state !== "serving");
      expectedBy = performance.now() + ABSENCE_MS;
      firstStart = undefined;
    } else if (performance.now() > expectedBy) {
      const start = await pendingStart(folder, env);
      const starting = start !== undefined && start === (firstStart ??= start);
      // The start may have ended since the first look at the lock.
      if (!starting && !await folder.isLocked("node")) {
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

/** Waits until the node serves on the settings with this digest. A failure from before `sinceMs` is an old one. */
export function awaitServing(
  folder: NodeFolder,
  { digest, sinceMs }: { digest: string; sinceMs: number },
  watching: Watching,
): Promise<NodeStatus> {
  return watchNode(folder, watching, async (status) => {
    if (status?.settings !== digest || status.atMs < sinceMs) return undefined;
    if (status.state === "failed") throw new QuorateError((status.kind ?? "failed") as ErrorKind, status.why);
    if (!await folder.isLocked("node")) return undefined;
    if (status.state === "out" && !await folder.ordered("rejoin")) throw new QuorateError("refused", status.why);
    return status.state === "serving" ? status : undefined;
  });
}
