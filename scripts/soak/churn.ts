// Short-lived connections that end in every way a client can end one.
import { abortable, scope, sleep, sleepUnlessAborted } from "../../lib/sys/time.ts";
import type { RunningProxy } from "../../tests/rig/proxy.ts";
import type { Random } from "../chaos/schedule.ts";

export interface ChurnCounts {
  opened: number;
  answered: number;
}

/** Resolves to whether an answer came through the proxy. */
type Habit = (socket: Deno.TcpConn, signal: AbortSignal) => Promise<boolean>;

const PAUSE_MS = 40;
const PATIENCE_MS = 4000;

function request(socket: Deno.TcpConn, path: string): Promise<number> {
  return socket.write(new TextEncoder().encode(`GET ${path} HTTP/1.1\r\nHost: etcd\r\n\r\n`));
}

async function hears(socket: Deno.TcpConn): Promise<boolean> {
  return await socket.read(new Uint8Array(512)) !== null;
}

const HABITS: Record<string, Habit> = {
  askAndClose: (socket) => request(socket, "/version").then(() => hears(socket)),
  closeAtOnce: () => Promise.resolve(false),
  leaveBeforeTheAnswer: (socket) => request(socket, "/version").then(() => false),
  stayIdle: (_, signal) => sleep(PATIENCE_MS / 2, signal).then(() => false),
  async halfClose(socket) {
    await request(socket, "/version");
    await socket.closeWrite();
    return hears(socket);
  },
  // Closing with unread bytes sends a reset.
  async resetMidway(socket) {
    await request(socket, "/version");
    return await socket.read(new Uint8Array(1)) !== null;
  },
};

/** Opens connections at a steady pace, however slowly the earlier ones end. */
export async function churn({ host, port }: RunningProxy, random: Random, signal: AbortSignal): Promise<ChurnCounts> {
  const counts = { opened: 0, answered: 0 };
  const habits = Object.values(HABITS);
  const visit = async (habit: Habit): Promise<void> => {
    using patience = scope(undefined, PATIENCE_MS);
    using socket = await Deno.connect({ hostname: host, port });
    counts.opened++;
    if (await abortable(habit(socket, patience.signal), patience.signal)) counts.answered++;
  };
  const open = new Set<Promise<unknown>>();
  while (await sleepUnlessAborted(PAUSE_MS, signal)) {
    // Faults break connections; that is what the proxy must clean up after.
    const visiting: Promise<unknown> = visit(habits[random(habits.length)]).catch(() => {})
      .then(() => open.delete(visiting));
    open.add(visiting);
  }
  await Promise.all(open);
  return counts;
}
