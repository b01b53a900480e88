// The unit files of a take-over.
import { dirname } from "node:path";
import type { Environment } from "../../../discovery/choose.ts";
import { makeParents, syncFolder, writeAtomic } from "../../../sys/files.ts";
import { mustRunTool, runTool, unitIs } from "../../service/systemctl.ts";
import { NODE_UNIT, UNIT_FOLDER, unitWord } from "../../service/unit.ts";
import { sortUnitLines, type UnitLines } from "../../service/unit-lines.ts";
import { runtimeVariables } from "../../settings/etcd-args.ts";
import { unitFilesOf } from "./old-files.ts";
import type { RunningEtcd } from "./running-etcd.ts";

const GUARD_UNIT = "quorate-take-over.service";
const CARRIED_FILE = `${UNIT_FOLDER}/${NODE_UNIT}.d/take-over.conf`;
const HEADING = '# Written by "quorate node take-over", and removed by "quorate node hand-back".\n';

async function writeUnitFile(path: string, text: string): Promise<void> {
  makeParents(path);
  await writeAtomic(path, HEADING + text, { mode: 0o644 });
  await syncFolder(UNIT_FOLDER);
}

async function removeUnitFile(path: string): Promise<void> {
  await Deno.remove(path).catch(() => {});
  if (dirname(path) !== UNIT_FOLDER) await Deno.remove(dirname(path)).catch(() => {});
}

export async function readUnitLines(etcd: RunningEtcd, logFiles: string[], env: Environment): Promise<UnitLines> {
  const texts = await Promise.all((await unitFilesOf(etcd.unit, env)).map((path) => Deno.readTextFile(path)));
  const { carried, leftBehind } = sortUnitLines(texts.join("\n"));
  const variables = Object.entries(runtimeVariables(etcd.env)).map(([name, value]) => unitWord(`${name}=${value}`));
  return {
    carried: [
      ...carried,
      ...variables.map((word) => `Environment=${word}`),
      ...logFiles.map((path) => `ReadWritePaths=${unitWord(dirname(path))}`),
    ],
    leftBehind,
  };
}

export function writeCarriedLines(lines: string[]): Promise<void> {
  return writeUnitFile(CARRIED_FILE, ["[Service]", ...lines, ""].join("\n"));
}

export function removeCarriedLines(): Promise<void> {
  return removeUnitFile(CARRIED_FILE);
}

function blockerOf(unit: string): string {
  return `${UNIT_FOLDER}/${unit}.d/quorate-take-over.conf`;
}

/** A unit in /etc cannot be masked, and a package or a playbook would enable it again. */
export async function blockUnit(unit: string, env: Environment): Promise<void> {
  await writeUnitFile(blockerOf(unit), `[Unit]\n# ${NODE_UNIT} runs this etcd now.\nConditionPathExists=!/\n`);
  if (await unitIs("enabled", unit, env)) await mustRunTool(["systemctl", "disable", "--quiet", "--", unit], env);
}

export async function unblockUnit(unit: string, enable: boolean, env: Environment): Promise<void> {
  await removeUnitFile(blockerOf(unit));
  await mustRunTool(["systemctl", "daemon-reload"], env);
  if (enable) await mustRunTool(["systemctl", "enable", "--quiet", "--", unit], env);
}

/** A service that waits for this command's end, or for the next boot, and finishes whatever is left half done. */
export async function postGuard(program: string, env: Environment): Promise<void> {
  const unit = `[Unit]
Description=quorate, the end of a take-over or hand-back that was interrupted
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart=${unitWord(program)} node take-over --resume --timeout 0
Restart=on-abnormal
CacheDirectory=quorate-take-over
CacheDirectoryMode=0700

[Install]
WantedBy=multi-user.target
`;
  await writeUnitFile(`${UNIT_FOLDER}/${GUARD_UNIT}`, unit);
  await mustRunTool(["systemctl", "enable", "--quiet", GUARD_UNIT], env);
  await syncEnabledUnits();
  await mustRunTool(["systemctl", "restart", GUARD_UNIT], env);
}

/** One that still waits finds nothing to do, and ends. */
export async function dismissGuard(env: Environment): Promise<void> {
  await syncEnabledUnits();
  await runTool(["systemctl", "disable", "--quiet", "--no-reload", GUARD_UNIT], env);
  await removeUnitFile(`${UNIT_FOLDER}/${GUARD_UNIT}`);
  await runTool(["systemctl", "daemon-reload"], env);
}

/** systemctl syncs none of its links. */
export async function syncEnabledUnits(): Promise<void> {
  await syncFolder(`${UNIT_FOLDER}/multi-user.target.wants`).catch(() => {});
  await syncFolder(UNIT_FOLDER);
}
