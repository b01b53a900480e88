/// <reference lib="deno.unstable" />
import { orUndefined, systemReason } from "../core/errors.ts";
import type { Logger, LogLevel } from "./log.ts";

const PRIORITIES: Record<LogLevel, number> = { debug: 7, info: 6, warn: 4, error: 3 };
const PINGS_PER_TIMEOUT = 5;

/** What a line on stderr must begin with, for journald to know its level. Nothing, where stderr goes elsewhere. */
export function levelPrefixes(env: Record<string, string>): (level: LogLevel) => string {
  const stderr = env.JOURNAL_STREAM ? orUndefined(() => Deno.statSync("/proc/self/fd/2")) : undefined;
  const toJournal = stderr && env.JOURNAL_STREAM === `${stderr.dev}:${stderr.ino}`;
  return (level) => toJournal ? `<${PRIORITIES[level]}>` : "";
}

/** Tells systemd's watchdog, if it is on, that this process's event loop still turns. */
export function feedWatchdog(env: Record<string, string>, log: Logger): Disposable {
  const ours = Number(env.WATCHDOG_PID ?? Deno.pid) === Deno.pid;
  const everyMs = ours ? Number(env.WATCHDOG_USEC) / 1000 / PINGS_PER_TIMEOUT : 0;
  const ping = (): Promise<void> => notifySystemd(env.NOTIFY_SOCKET, "WATCHDOG=1", log);
  const timer = everyMs > 0 ? setInterval(ping, everyMs) : undefined;
  if (timer !== undefined) ping();
  return { [Symbol.dispose]: () => clearInterval(timer) };
}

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
