// What a run on managed nodes leaves behind: etcd's logs, and the journal.
import { journalReaches, startRestored } from "../../../tests/rig/journal.ts";
import { mustRun } from "../../../tests/rig/process.ts";
import { overlaps } from "../check/fair-time.ts";
import type { Restore, Turn } from "../history.ts";
import { journalOf, type NodeStage } from "./stage.ts";

/** How old the look may be on which a node stops its etcd. */
export const LOOK_MS = 3000;

/** A restart lasts until the same member's next start. The others are given no length. */
export function stopsInLog(log: string, epoch: number): Turn[] {
  const stops: Turn[] = [];
  let memberId = "";
  let open: Turn | undefined;
  for (const line of log.match(/^\{"level.*\}$/gm) ?? []) {
    const { ts, msg, "local-member-id": id } = JSON.parse(line);
    const at = Date.parse(ts) - epoch;
    memberId = id ?? memberId;
    if (open && msg === "starting etcd server") {
      if (open.memberId === memberId) open.end = at;
      open = undefined;
    }
    const restarts = msg === "received signal; shutting down";
    if (!restarts && msg !== "starting defragment") continue;
    stops.push({ what: restarts ? "restart" : "defragmentation", memberId, start: at, end: at });
    if (restarts) open = stops.at(-1);
  }
  return stops;
}

/** A node that reboots or leaves need not get its turn. */
export function recordStops({ site, history, epoch }: NodeStage): void {
  for (const machine of site.machines) {
    const excused = history.faults.filter(({ kind, target }) =>
      target === machine.name && /^(reboot|leave) /.test(kind)
    );
    for (const stop of stopsInLog(machine.wholeLog(), epoch)) {
      const { what, memberId, start } = stop;
      if (excused.some((fault) => overlaps(fault, { start, end: start }))) continue;
      const command = `the ${what} of ${machine.name}`;
      const kind = what === "restart" ? "stop" : "defragment";
      const span = { start: start - LOOK_MS, end: start };
      const unattended = !history.commands.some((each) => each.name === "defrag" && overlaps(each, span));
      history.reductions.push({ kind, command, memberId, ...span, unattended });
      history.turns.push(stop);
    }
  }
}

export async function restoreFromJournal({ fleet, planted }: NodeStage, revision: number): Promise<Restore> {
  const [{ child, plainUrl }] = fleet.machines;
  const keysAt = async (url: string, at: number): Promise<string[]> => {
    const args = ["--endpoints", url, "get", "", "--prefix", "-w", "json", `--rev=${at}`];
    const { stdout } = await mustRun(fleet.release.etcdctl, args);
    // A lease's ID does not fit a number.
    const { kvs } = JSON.parse(stdout.replace(/"lease":(\d+)/g, '"lease":"$1"'));
    return kvs.map((kv: { key: string }) => JSON.stringify({ ...kv, key: atob(kv.key) }));
  };
  const cluster = await keysAt(plainUrl, revision);
  await journalReaches(journalOf(fleet), revision, child!);
  const wanted = planted.includes("early-restore") ? revision - 1 : revision;
  await using restored = await startRestored(fleet, ["--from", journalOf(fleet), "--revision", `${wanted}`]);
  // Not its newest revision, since the restored leases begin to expire.
  return { cluster, restored: await keysAt(restored.url, wanted) };
}
