// The timer by which root renews clients' certificates. The service's own user can neither write them nor run hooks.
import { writeAtomic } from "../../sys/files.ts";
import { mustRunTool, runTool, unitIs } from "./systemctl.ts";
import { NODE_UNIT, UNIT_FOLDER, unitWord } from "./unit.ts";

const TIMER = "quorate-renew.timer";
const FILES = [`${UNIT_FOLDER}/quorate-renew.service`, `${UNIT_FOLDER}/${TIMER}`];

export interface RenewalTimer {
  program: string;
  nodeDir: string;
  everyMs: number;
}

function renewalUnits({ program, nodeDir, everyMs }: RenewalTimer): string[] {
  const head = `# Written by quorate.
[Unit]
Description=quorate, the renewal of clients' certificates
Documentation=man:quorate(1)`;
  const seconds = Math.max(1, Math.floor(everyMs / 1000));
  const service = `${head}
After=${NODE_UNIT}
StartLimitIntervalSec=0

[Service]
Type=oneshot
ExecStart=${unitWord(program)} cert renew --node-dir ${unitWord(nodeDir)}
LimitCORE=0
# A run with nothing to do leaves nothing in the journal.
SyslogLevel=notice
LogLevelMax=notice
`;
  const timer = `${head}

[Timer]
OnActiveSec=${seconds}
OnUnitInactiveSec=${seconds}
AccuracySec=1

[Install]
WantedBy=multi-user.target
`;
  return [service, timer];
}

export async function installRenewalTimer(timer: RenewalTimer, env: Record<string, string>): Promise<void> {
  const texts = renewalUnits(timer);
  const present = await Promise.all(FILES.map((path) => Deno.readTextFile(path).catch(() => undefined)));
  const runs = await unitIs("active", TIMER, env) && await unitIs("enabled", TIMER, env);
  if (runs && String(present) === String(texts)) return;
  // It is stopped first, so that a command that is killed midway leaves something for its rerun to see.
  await runTool(["systemctl", "stop", TIMER], env);
  for (const [index, path] of FILES.entries()) await writeAtomic(path, texts[index], { mode: 0o644 });
  await mustRunTool(["systemctl", "daemon-reload"], env);
  await mustRunTool(["systemctl", "enable", "--quiet", "--now", TIMER], env);
}

/** The caller reloads systemd. */
export async function removeRenewalTimer(env: Record<string, string>): Promise<void> {
  await runTool(["systemctl", "disable", "--quiet", "--now", TIMER], env);
  for (const path of FILES) await Deno.remove(path).catch(() => {});
}
