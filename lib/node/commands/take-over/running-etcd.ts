// Finds the etcd that is to be taken over, and reads what it was started with.
import { basename, join, resolve } from "node:path";
import { QuorateError } from "../../../core/errors.ts";
import { quote } from "../../../core/text.ts";
import type { Environment } from "../../../discovery/choose.ts";
import { readDocument } from "../../../discovery/document.ts";
import { flagsIn } from "../../../discovery/presets/pod.ts";
import { findLocalEtcds } from "../../../etcd/local-etcds.ts";
import { findUserName } from "../../../sys/accounts.ts";
import type { Logger } from "../../../sys/log.ts";
import { findRefusedFlag, runnerNamed } from "../../process/program.ts";
import { cannotCarry, type EtcdSettings, flattenConfig, respellForFlag } from "../../rules/carry.ts";
import { unitProperty } from "../../service/systemctl.ts";
import { NODE_UNIT } from "../../service/unit.ts";

export interface RunningEtcd {
  pid: number;
  unit: string;
  user: string;
  program: string;
  cwd: string;
  dataDir: string;
  configFile?: string;
  /** Its variables. */
  env: Environment;
  settings: EtcdSettings;
}

export interface EtcdChoice {
  unit?: string;
  pid?: number;
}

const readProc = (pid: number, name: string): Promise<string> => Deno.readTextFile(`/proc/${pid}/${name}`);

export async function unitOfProcess(pid: number): Promise<string | undefined> {
  const cgroup = await readProc(pid, "cgroup").catch(() => "");
  return /^(?:0:|\d+:name=systemd):\/(?:(?!user\.slice)[^/\n]+\.slice\/)+([^/\n]+\.service)$/m.exec(cgroup)?.[1];
}

export function fullUnitName(name: string): string {
  return name.endsWith(".service") ? name : `${name}.service`;
}

export async function findRunningEtcd(choice: EtcdChoice, env: Environment, log: Logger): Promise<RunningEtcd> {
  const wanted = choice.unit && fullUnitName(choice.unit);
  const all = await Promise.all(
    (await findLocalEtcds()).map(async (each) => ({ ...each, unit: await unitOfProcess(each.pid) })),
  );
  const found = all.filter(({ pid, unit }) =>
    unit !== NODE_UNIT && (choice.pid ?? pid) === pid && (wanted ?? unit) === unit
  );
  if (found.length === 0) {
    const where = wanted ? `in ${quote(wanted)}` : choice.pid ? `as process ${choice.pid}` : "on this machine";
    throw new QuorateError(
      "not-found",
      `no etcd runs ${where}; start it, since its settings are read from the process`,
    );
  }
  if (found.length > 1) {
    const names = found.map(({ pid, unit }) => unit ?? `process ${pid}`).join(", ");
    throw new QuorateError("usage", `several etcds run here (${names}); choose one with --unit or --pid`);
  }
  const [{ pid, unit, dataDir }] = found;
  const [argv0, ...args] = (await readProc(pid, "cmdline")).split("\0").slice(0, -1);
  const file = await Deno.readLink(`/proc/${pid}/exe`);
  await requireOwnUnit(pid, unit, { file, named: wanted !== undefined }, env);
  if (file.endsWith(" (deleted)")) {
    throw new QuorateError(
      "refused",
      "etcd's program has been replaced since it started; restart it in its turn first",
    );
  }
  const uid = Number(/^Uid:\s+\d+\s+(\d+)/m.exec(await readProc(pid, "status"))![1]);
  const user = await findUserName(uid, env);
  if (user === undefined) throw cannotCarry(`etcd runs as ${uid}, a user with no name`);
  // A link stays, since whoever upgrades etcd may go by it.
  const program = argv0.startsWith("/") && await Deno.realPath(argv0).catch(() => "") === file ? argv0 : file;
  const pairs = (await readProc(pid, "environ")).split("\0").map((pair) => pair.split(/=(.*)/s, 2) as [string, string]);
  const cwd = await Deno.readLink(`/proc/${pid}/cwd`);
  const given = flagsIn(args, new Map(pairs));
  const configFile = given.has("config-file") ? resolve(cwd, given.get("config-file")!) : undefined;
  const known = { pid, unit: unit!, user, program, cwd, configFile, env: Object.fromEntries(pairs) };
  const settings = await readSettings(known, given, env, log);
  // The process shows the path with its links resolved, and the settings as the operator knows it.
  const written = resolve(cwd, settings.get("data-dir") ?? dataDir);
  return { ...known, settings, dataDir: await Deno.realPath(written).catch(() => "") === dataDir ? written : dataDir };
}

/** The unit is going to be stopped for good, so it must be etcd's alone. */
async function requireOwnUnit(
  pid: number,
  unit: string | undefined,
  { file, named }: { file: string; named: boolean },
  env: Environment,
): Promise<void> {
  const refuse = (why: string): never => {
    throw new QuorateError("refused", why);
  };
  const [ours, its] = await Promise.all(
    ["/etc", `/proc/${pid}/root/etc`].map((path) => Deno.stat(path).catch(() => {})),
  );
  const contained = ours?.dev !== its?.dev || ours?.ino !== its?.ino ||
    await Deno.readLink(`/proc/${pid}/ns/net`) !== await Deno.readLink("/proc/self/ns/net");
  if (contained || /^(k3s|rke2)/.test(basename(file))) {
    refuse(
      "this etcd runs in a container, or under kubeadm, k3s or RKE2, which keep it; the other commands work with it",
    );
  }
  if (unit === undefined) return refuse(`process ${pid} is no service of systemd's, so there would be no way back`);
  if (!named && await unitProperty(unit, "MainPID", env) !== String(pid)) {
    refuse(`etcd is not the main process of ${unit}; if that unit runs nothing else, name it with --unit`);
  }
  if (await unitProperty(unit, "DynamicUser", env) === "yes") throw cannotCarry(`${unit} has DynamicUser=yes`);
  const ties = await Promise.all(
    ["RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf"].map((name) => unitProperty(unit, name, env)),
  );
  const tied = ties.join(" ").split(" ").filter(Boolean);
  if (tied.length === 0) return;
  refuse(`systemd would stop ${tied.join(", ")} with ${unit}; let that have only Wants= and After= for it`);
}

/** With a configuration file, etcd reads nothing else. It overlooks variables and keys that it does not know. */
async function readSettings(
  { pid, user, program, configFile: file }: Omit<RunningEtcd, "settings" | "dataDir">,
  given: EtcdSettings,
  env: Environment,
  log: Logger,
): Promise<EtcdSettings> {
  const settings = file
    ? flattenConfig(
      await readDocument(join(`/proc/${pid}/root`, file), "etcd's configuration") as Record<string, unknown>,
    )
    : new Map([...given].map(([name, value]) => [name, value.trim()]));
  if (file) log.info(`its settings are in ${file}`);
  for (const name of settings.keys()) if (!/^[a-z][a-z\d-]*$/.test(name) || name === "version") settings.delete(name);
  for (const respelt = new Set<string>();;) {
    const args = [...settings].map(([name, value]) => `--${name}=${value}`);
    const refused = await findRefusedFlag(program, args, runnerNamed(user, env));
    if (!refused) return settings;
    const { name, unknown, why } = refused;
    const other = file && !respelt.has(name) ? respellForFlag(settings.get(name) ?? "") : undefined;
    if (unknown && settings.delete(name)) log.info(`this etcd overlooks the setting ${quote(name)}, so it is left out`);
    else if (other === undefined) throw cannotCarry(`etcd takes one of its settings as no flag (${why})`);
    else settings.set(name, other);
    respelt.add(name);
  }
}
