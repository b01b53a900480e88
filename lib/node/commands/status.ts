// `node status`.
import { describeShortage, type DiskRoom, keepReserveFor, measureRoom } from "../../backup/store/reserve.ts";
import type { NodeState, NodeStatus } from "../../discovery/presets/node.ts";
import { type BackupReport, readBackupReport } from "../backups/report.ts";
import { observeNode } from "../control/client.ts";
import { findChild } from "../process/child.ts";
import { etcdVersionOf, identityOf } from "../process/program.ts";
import type { Repair } from "../rules/state.ts";
import { RESTART_IN_TURN } from "../rules/up.ts";
import { hasOldUnit, isService } from "../service/systemd.ts";
import type { NodeStore } from "../state/store.ts";

export interface NodeReport {
  state: NodeState;
  why: string;
  running: boolean;
  /** The node's last word, which is old unless it runs. */
  status?: NodeStatus;
  flags: string[];
  repairs: Repair[];
  /** The version at the saved path, if another one runs. */
  installedEtcd?: string;
  /** Of its etcd or kine. */
  childPid?: number;
  /** The command that makes the installed quorate run, if another one does. */
  reloadWith?: string;
  /** Its service has the unit of a release whose etcd did not outlive the node. */
  oldUnit: boolean;
  backups?: BackupReport;
  disk?: DiskRoom & { problem?: string };
}

export async function reportOnNode(store: NodeStore): Promise<NodeReport> {
  const [{ node, status }, { flags, phase, repairs = [] }, child] = await Promise.all([
    observeNode(store),
    store.readState(),
    findChild(store),
  ]);
  const running = node !== "absent";
  const where = await isService(store) ? ' (see "journalctl -u quorate-node")' : "";
  const gone = phase.name === "left" ? "it has left its cluster" : `it is not running${where}`;
  const said = status && (running || status.state === "failed") ? status : { state: "stopped" as const, why: gone };
  const kind = child?.record.etcdVersion ? "etcd" : "kine";
  const why = !running && child ? `${said.why}; its ${kind} runs on, as process ${child.pid}` : said.why;
  const replaced = node === "answers" && status!.quorate!.identity !== await identityOf(status!.quorate!.path);
  const { program, etcdVersion } = child?.record ?? {};
  const installed = etcdVersion && await etcdVersionOf(program!, store).catch(() => undefined);
  keepReserveFor(store.pathOf("data"));
  const room = await measureRoom(store.pathOf("data"));
  return {
    state: said.state,
    why,
    running,
    status,
    flags,
    repairs,
    installedEtcd: installed === etcdVersion ? undefined : installed,
    childPid: child?.pid,
    reloadWith: node === "older" ? RESTART_IN_TURN : replaced ? "quorate node reload" : undefined,
    oldUnit: await hasOldUnit(store),
    backups: await readBackupReport(store),
    disk: room.reserveBytes > 0 && room.freeBytes < Infinity ? { ...room, problem: describeShortage(room) } : undefined,
  };
}
