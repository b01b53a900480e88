/// <reference lib="deno.unstable" />
import { systemReason } from "../core/errors.ts";
import type { Logger } from "./log.ts";

/** Tells systemd about our state, such as `READY=1`, if it asked to be told. */
export async function notifySystemd(socket: string | undefined, state: string, log: Logger): Promise<void> {
  if (!socket) return;
  try {
    // Deno's "unixpacket" is a datagram socket. It must be bound, and an abstract name needs no writable folder.
    const sender = Deno.listenDatagram({ transport: "unixpacket", path: `\0quorate-${crypto.randomUUID()}` });
    try {
      await sender.send(new TextEncoder().encode(state), { transport: "unixpacket", path: socket.replace(/^@/, "\0") });
    } finally {
      sender.close();
    }
  } catch (error) {
    log.warn("cannot notify systemd", { reason: systemReason(error) });
  }
}
