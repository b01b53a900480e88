// What befalls a managed node's machine, and how each fault ends.
import type { Machine } from "../../../tests/rig/nodes.ts";
import type { Fault } from "../history.ts";
import type { NodeFault } from "../schedule.ts";
import type { Site } from "./site.ts";

const DAY_S = 86_400;
const CLOCK_STEPS_S = [30, 3600, 2 * DAY_S, 20 * 365 * DAY_S].flatMap((seconds) => [seconds, -seconds]);

/** Gives false if the fault did not hold to its end, as when a frozen etcd was already on its way out. */
type Undo = () => unknown;

/** Gives the way to thaw it, unless it has ended by itself a moment ago, as it does in its turn. */
function signalEtcd(machine: Machine, signal: Deno.Signal): Undo | undefined {
  const sendTo = (pid: number, signal: Deno.Signal): boolean => {
    try {
      const isOurs = Deno.readTextFileSync(`/proc/${pid}/environ`).includes(`QUORATE_CHILD_OF=${machine.dir}\0`);
      if (isOurs) Deno.kill(pid, signal);
      return isOurs;
    } catch {
      return false;
    }
  };
  const pid = machine.etcdPid;
  return sendTo(pid, signal) ? () => sendTo(pid, "SIGCONT") : undefined;
}

interface Injector {
  member: Fault["effect"];
  stopsProxy?: boolean;
  /** Gives nothing if there was nothing to disturb. */
  inject(machine: Machine, site: Site, pick: number): Promise<Undo | undefined> | Undo | undefined;
}

export const NODE_INJECTORS: Record<NodeFault, Injector> = {
  "power-cut": {
    member: "down",
    stopsProxy: true,
    inject: (machine, site) => site.cutPower(machine).then(() => () => site.boot(machine)),
  },
  "reboot": {
    member: "down",
    stopsProxy: true,
    async inject(machine) {
      machine.child!.signal("SIGTERM");
      const { code } = await machine.child!.exit;
      if (code !== 0) throw new Error(`${machine.name} answered SIGTERM with exit ${code}`);
      return () => machine.start();
    },
  },
  // The node starts it again when it sees fit.
  "kill-etcd": { member: "partial", inject: (machine) => signalEtcd(machine, "SIGKILL") },
  "freeze-etcd": { member: "down", inject: (machine) => signalEtcd(machine, "SIGSTOP") },
  "crash-node": {
    member: "partial",
    stopsProxy: true,
    inject: (machine) => machine.child!.kill().then(() => () => machine.start()),
  },
  "freeze-node": {
    member: "partial",
    stopsProxy: true,
    inject({ child }) {
      child!.freeze();
      return () => child!.signal("SIGCONT");
    },
  },
  "unplug": {
    member: "down",
    stopsProxy: true,
    inject: (machine) => machine.plug(false).then(() => () => machine.plug(true)),
  },
  "full-disk": {
    member: "partial",
    async inject(machine, site, pick) {
      const free = await site.diskOf(machine)?.fill();
      // A running etcd has its next log file already.
      if (pick % 2 === 0) signalEtcd(machine, "SIGKILL");
      return free;
    },
  },
  // Its certificates and the others' no longer fit each other. etcd itself keeps the true time, since Go asks the kernel.
  "clock-step": {
    member: "partial",
    stopsProxy: true,
    inject(machine, site, pick) {
      site.clockOf(machine).set(CLOCK_STEPS_S[pick % CLOCK_STEPS_S.length]);
      return () => site.clockOf(machine).set(0);
    },
  },
  "clone": { member: "partial", inject: (machine, site) => site.bootClone(machine) },
};
