// The systemd unit of a node. The packages carry it, and `node up` writes it where they have not.
import { QuorateError } from "../../core/errors.ts";
import { printable, quote } from "../../core/text.ts";

export const NODE_UNIT = "quorate-node.service";
export const PROXY_UNIT = "quorate.service";
export const PROXY_SETTINGS = "/etc/default/quorate";
export const UNIT_FOLDER = "/etc/systemd/system";
export const CLEANUP_UNIT = "quorate-node-cleanup.service";
export const SERVICE_USER = "quorate";
export const SERVICE_HOME = "/var/lib/quorate";
export const ENVIRONMENT_FILE = "/etc/default/quorate-node";
export const OPEN_FILES = 65536;
const STOP_SECONDS = 45;
const WATCHDOG_SECONDS = 15;
const HIDDEN = /^\/(root|home|tmp|var\/tmp|run\/user)(\/|$)/;

export function nodeUnit(program: string): string {
  return `[Unit]
Description=quorate, a managed etcd node
Documentation=man:quorate(1)
Wants=network-online.target
After=network-online.target time-sync.target quorate.service
# Both would take the proxy's address.
Conflicts=quorate.service
# Its clients start after it, and stop before it.
Before=kubelet.service kube-apiserver.service patroni.service
StartLimitIntervalSec=0

[Service]
Type=notify
# For the keys of an S3 location.
EnvironmentFile=-${ENVIRONMENT_FILE}
ExecStart=${unitWord(program)} node run
Restart=always
RestartSec=2
# Only the node is signalled. It drains its member and hands over before it stops etcd.
KillMode=mixed
TimeoutStopSec=${STOP_SECONDS}
OOMScoreAdjust=-900
LimitNOFILE=${OPEN_FILES}
LimitCORE=0
User=${SERVICE_USER}
UMask=0077
RuntimeDirectory=quorate
# A pod that has mounted this folder would go on seeing the deleted one, and never the new socket.
RuntimeDirectoryPreserve=yes
CacheDirectory=quorate
CacheDirectoryMode=0700
ReadWritePaths=-/var/lib/quorate-node

CapabilityBoundingSet=
NoNewPrivileges=yes
ProtectSystem=strict
ProtectHome=yes
ProtectProc=invisible
PrivateTmp=yes
PrivateDevices=yes
PrivateIPC=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
LockPersonality=yes
RemoveIPC=yes
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
# Netlink lists this node's addresses.
RestrictAddressFamilies=AF_INET AF_INET6 AF_UNIX AF_NETLINK
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM
SystemCallArchitectures=native

[Install]
WantedBy=multi-user.target
`;
}

/** systemd runs no command of a unit that is stopped between a crash and the restart, so this one stops etcd then. */
export function cleanupUnit(): string {
  const lingers = `[ -n "$$(systemctl show -p ControlGroup --value ${NODE_UNIT})" ]`;
  const script = [
    `case $$(systemctl is-active ${NODE_UNIT}) in inactive|failed) ;; *) exit 0 ;; esac`,
    `${lingers} || exit 0`,
    `systemctl kill ${NODE_UNIT}`,
    `for _ in $$(seq 50); do sleep 0.2; ${lingers} || exit 0; done`,
    `systemctl kill -s KILL ${NODE_UNIT}`,
  ];
  return `# Written by "quorate node up".
[Unit]
Description=quorate, the stop of an etcd that has outlived its node
Documentation=man:quorate(1)
After=network-online.target
StopWhenUnneeded=yes

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/true
ExecStop=-/bin/sh -c '${script.join("; ")}'
`;
}

export interface UnitSettings {
  program: string;
  nodeDir: string;
  /** The folders beside the node's that it writes to. */
  writable: string[];
  /** Those of `--data-dir` and `--wal-dir`. */
  dataFolders?: string[];
  /** Default: the service's own. */
  user?: string;
  /** Where etcd's folder leads, if the operator has made that a link. */
  dataLink?: string;
  gid?: number;
  /** What the proxy, and an etcd with long timeouts, may take of the stop. */
  stopTimeoutMs?: number;
}

export function nodeDirLine(nodeDir: string): string {
  return `ReadWritePaths=${unitWord(nodeDir)}\n`;
}

export function writableLine(path: string): string {
  return `ReadWritePaths=${unitWord(`-${path}`)}\n`;
}

export function groupLine(gid: number): string {
  return `SupplementaryGroups=${gid}\n`;
}

/** Each user has a cache of its own, since that holds programs. Root's etcd often has another user's files. */
export function userLines(user: string): string {
  const rights = user === "root" ? "CapabilityBoundingSet=CAP_DAC_OVERRIDE\n" : "";
  return `User=${unitWord(user)}\nCacheDirectory=\nCacheDirectory=${unitWord(`quorate-${user}`)}\n${rights}`;
}

/** The lines by which etcd outlives the node are here, beside the unit that they need, and not in the packaged unit. */
export function nodeDropIn(unit: UnitSettings): string {
  const { program, nodeDir, writable, dataFolders = [], user, dataLink, gid, stopTimeoutMs = 0 } = unit;
  return [
    '# Written by "quorate node up". Put settings of your own in another file.\n',
    `[Unit]\nRequiresMountsFor=${unitWord(nodeDir)}\nWants=${CLEANUP_UNIT}\nAfter=${CLEANUP_UNIT}\n\n[Service]\n`,
    `ExecStart=\nExecStart=${unitWord(program)} node run --node-dir ${unitWord(nodeDir)}\n`,
    "# etcd runs on while a node that has died or hangs is replaced.\n",
    `KillMode=process\nOOMPolicy=continue\nWatchdogSec=${WATCHDOG_SECONDS}\nWatchdogSignal=SIGKILL\n`,
    `TimeoutStopSec=${STOP_SECONDS + Math.ceil(stopTimeoutMs / 1000)}\n`,
    nodeDirLine(nodeDir),
    ...[...writable, ...dataFolders, ...dataLink ? [dataLink] : []].map(writableLine),
    gid === undefined ? "" : groupLine(gid),
    user === undefined ? "" : userLines(user),
  ].join("");
}

/** While new settings are on trial, the old ones must still fit the sandbox. */
export function withGrantsOf(earlier: string, dropIn: string): string {
  const grants = earlier.match(/^(ReadWritePaths|SupplementaryGroups)=.*\n/gm) ?? [];
  return dropIn + grants.filter((line) => !dropIn.includes(line)).join("");
}

export function requireVisibleToService(path: string, what: string): void {
  if (!HIDDEN.test(path)) return;
  const remedy = "put it under /usr/local, /opt or /var/lib, or give --foreground";
  throw new QuorateError("usage", `${what} ${quote(path)} is in a folder that the service cannot see; ${remedy}`);
}

export function unitWord(text: string): string {
  if (printable(text) !== text || /["'\\$]/.test(text)) {
    throw new QuorateError("usage", `${quote(text)} cannot be written in a unit; use a path without quotes, \\ or $`);
  }
  const escaped = text.replaceAll("%", "%%");
  return /^[\w/.+@%-]+$/.test(escaped) ? escaped : `"${escaped}"`;
}
