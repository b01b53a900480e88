// HTTP/2 client sessions that keep clear of two crashes in the runtime.
import http2, { type ClientHttp2Session } from "node:http2";
import type { Socket } from "node:net";
import { setImmediate } from "node:timers";

// Large enough to keep a snapshot flowing between sites, and the bound on what one stream can buffer.
export const WINDOW_BYTES = 4 * 1024 * 1024;

export function startSession(origin: string, socket: Socket, windowBytes: number = WINDOW_BYTES): ClientHttp2Session {
  const session = http2.connect(origin, {
    createConnection: () => socket,
    settings: { initialWindowSize: windowBytes },
    maxSessionMemory: 2048,
  });
  // On a GOAWAY, Deno itself closes or destroys the session, and so frees it while nghttp2 is still reading that frame
  // (denoland/deno#36788). From then on, both wait for the next turn.
  session.once("goaway", () => {
    const [close, destroy] = [session.close.bind(session), session.destroy.bind(session)];
    session.close = (...args) => void setImmediate(() => close(...args));
    session.destroy = (...args) => void setImmediate(() => destroy(...args));
  });
  return session;
}

/** Deno crashes if a session is destroyed from within one of its own events, so that waits for the next turn. */
export function destroySoon(...parts: ({ destroy(): unknown } | undefined)[]): void {
  setImmediate(() => parts.forEach((part) => part?.destroy()));
}
