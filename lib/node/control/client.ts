// A command's end of the control socket.
import { QuorateError, systemReason } from "../../core/errors.ts";
import type { NodeStatus } from "../../discovery/presets/node.ts";
import { abortable, scope } from "../../sys/time.ts";
import { RESTART_IN_TURN } from "../rules/up.ts";
import type { NodeStore } from "../state/store.ts";
import {
  CONTROL_REPLY_FORMAT,
  CONTROL_REQUEST_FORMAT,
  controlAddress,
  type ControlRequest,
  readLine,
  writeLine,
} from "./protocol.ts";

const STATUS_MS = 2000;

/** The request may not have arrived. */
export class NodeUnreachable extends QuorateError {
  constructor(cause: unknown) {
    super("unavailable", `the node cannot be reached: ${systemReason(cause)}; see "quorate node status"`, { cause });
  }
}

/** The connection stays open until the result is disposed. */
export async function openRequest(
  store: NodeStore,
  request: ControlRequest,
  signal: AbortSignal,
): Promise<{ status: NodeStatus } & Disposable> {
  using held = new DisposableStack();
  const exchange = async (): Promise<Uint8Array> => {
    using address = controlAddress(store);
    // The folder is the service's, and a link there must not lead root to another program's socket.
    if (!(await Deno.lstat(address.path)).isSocket) throw new Error("it has no control socket");
    const connection = held.use(await Deno.connect({ transport: "unix", path: address.path }));
    await writeLine(connection, CONTROL_REQUEST_FORMAT.encode(request));
    return await readLine(connection);
  };
  const line = await abortable(exchange().catch((cause) => Promise.reject(new NodeUnreachable(cause))), signal);
  const { error, status } = CONTROL_REPLY_FORMAT.decode(line);
  if (error) throw new QuorateError(error.kind ?? "failed", error.message);
  const open = held.move();
  return { status, [Symbol.dispose]: () => open.dispose() };
}

export async function sendRequest(store: NodeStore, request: ControlRequest, signal: AbortSignal): Promise<NodeStatus> {
  using reply = await openRequest(store, request, signal);
  return reply.status;
}

export interface Observation {
  /**
   * - answers: it has just told its status itself.
   * - older: it is a release with no control socket, and the status is from its file.
   * - silent: it holds the lock, and gives no answer.
   * - absent: no node runs, and the status is its last one.
   */
  node: "answers" | "older" | "silent" | "absent";
  status?: NodeStatus;
}

/** A status on the disk may be that of a process which has been killed, or is frozen. */
export async function observeNode(store: NodeStore): Promise<Observation> {
  using limit = scope(undefined, STATUS_MS);
  const live = await sendRequest(store, { verb: "status" }, limit.signal).catch(() => undefined);
  if (live) return { node: "answers", status: live };
  const [running, last] = [await store.isRunning(), await store.readStatus().catch(() => undefined)];
  if (!running) return { node: "absent", status: last };
  if (last && !last.quorate && await store.isRunBy(last.pid)) return { node: "older", status: last };
  const known = { name: "", endpoints: [], pid: 0, ...last, kind: undefined, settings: "", atMs: Date.now() };
  const status: NodeStatus = limit.signal.aborted
    ? { ...known, state: "waiting", why: "for its own process, which does not answer, and may be frozen" }
    : { ...known, state: "starting", why: "it has no control socket yet; if that lasts, its disk may take no writes" };
  return { node: "silent", status };
}

export function refuseOlderNode({ node }: Observation): void {
  if (node !== "older") return;
  throw new QuorateError("refused", `the running node is an older quorate; first run: ${RESTART_IN_TURN}`);
}
