// The node's end of the control socket. Only root and the node's own user can open it.
import { messageOf, QuorateError, systemReason } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import type { NodeStatus } from "../../discovery/presets/node.ts";
import { listenPlain } from "../../proxy/listen.ts";
import { closeQuietly } from "../../proxy/relay/relay.ts";
import { type Logger, sayingOnce } from "../../sys/log.ts";
import { after, onAbort, scope, sleepUnlessAborted } from "../../sys/time.ts";
import type { ChangeRequest } from "../rules/state.ts";
import type { NodeStore } from "../state/store.ts";
import { CONTROL_REPLY_FORMAT, CONTROL_REQUEST_FORMAT, controlAddress, readLine, writeLine } from "./protocol.ts";

const REQUEST_MS = 10_000;
const RETRY_MS = 5000;

export interface ControlHandlers {
  status(): NodeStatus;
  change(request: ChangeRequest): Promise<void>;
  withdraw(id: string): Promise<void>;
  takeNextToken(token: string): Promise<void>;
  /** `closed` aborts when the command hangs up, or dies. */
  pause(closed: AbortSignal): Promise<void>;
  reload(): Promise<void>;
  stop(): void;
}

/** For the holder of the node's lock. It never fails: a node whose disk takes no socket still serves its clients. */
export async function serveControl(
  store: NodeStore,
  handlers: ControlHandlers,
  signal: AbortSignal,
  log: Logger,
): Promise<void> {
  const once = sayingOnce(log);
  do {
    try {
      using address = controlAddress(store);
      await Deno.remove(address.path).catch(() => {});
      const listener = await listenPlain({ transport: "unix", path: address.path }, undefined);
      using _listening = { [Symbol.dispose]: onAbort(signal, () => closeQuietly(listener)) };
      for await (const connection of listener) answer(connection, handlers);
    } catch (error) {
      const reason = systemReason((error as Error).cause ?? error);
      if (!signal.aborted) once.warn(`commands cannot reach this node at ${quote(store.pathOf("socket"))}: ${reason}`);
    }
  } while (await sleepUnlessAborted(RETRY_MS, signal));
}

async function answer(connection: Deno.Conn, handlers: ControlHandlers): Promise<void> {
  using open = scope(undefined);
  onAbort(open.signal, () => closeQuietly(connection));
  try {
    const line = await readLine(connection).finally(after(REQUEST_MS, () => open.abort()));
    const hungUp = connection.read(new Uint8Array(1)).catch(() => {}).then(() => open.abort());
    const error = await dispatch(line, handlers, open.signal).then(() => undefined, (error) => (
      { kind: error instanceof QuorateError ? error.kind : "failed" as const, message: messageOf(error) }
    ));
    await writeLine(connection, CONTROL_REPLY_FORMAT.encode({ error, status: handlers.status() }));
    await hungUp;
  } catch { /* the command has gone */ }
}

async function dispatch(line: Uint8Array, handlers: ControlHandlers, closed: AbortSignal): Promise<void> {
  const { verb, change, id, token } = CONTROL_REQUEST_FORMAT.decode(line);
  if (verb === "status") return;
  if (verb === "change" && change) return await handlers.change(change);
  if (verb === "withdraw" && id) return await handlers.withdraw(id);
  if (verb === "next-token" && token) return await handlers.takeNextToken(token);
  if (verb === "pause") return await handlers.pause(closed);
  if (verb === "reload") return await handlers.reload();
  if (verb === "stop") return handlers.stop();
  throw new QuorateError(
    "refused",
    `the running node does not know the request ${quote(verb)}; run "quorate node reload"`,
  );
}
