// Keeps a node from founding an empty cluster beside the one that this machine has already.
import { join } from "node:path";
import { readContents } from "../../backup/format/contents.ts";
import { fileSource } from "../../backup/format/source.ts";
import { QuorateError } from "../../core/errors.ts";
import { printable, quote } from "../../core/text.ts";
import { readInputText, statIfExists } from "../../sys/files.ts";
import type { Reporting } from "../../sys/log.ts";
import { readKnownNode } from "../local/known-node.ts";
import { greetOthers } from "../peers/survey.ts";
import { authorityInOwnData } from "../pki/backup-copy.ts";
import { hasEverJoined } from "../rules/state.ts";
import { clusterOfProxyService, systemdRuns } from "../service/systemd.ts";
import { PROXY_UNIT, UNIT_FOLDER } from "../service/unit.ts";
import { dataPlacesOf } from "../settings/folders.ts";
import type { WantedNode } from "../settings/wanted.ts";
import type { NodeStore } from "../state/store.ts";

const USUAL_DATA = ["/var/lib/etcd", "/data/etcd"];
const USUAL_SETTINGS = ["/etc/default/etcd", "/etc/etcd.env"];
const SETTINGS_FOLDER = "/etc/etcd";
const RUNS_ETCD = /^\s*ExecStart=(.*[\s/"'])?etcd([\s"'\\]|$)/m;
const NAMES_DATA = /^[^#\n]*data[-_]dir["']?\s*[=:\s]\s*["']?(\/[^\s"'\\]+)/gim;

const textOf = (path: string): Promise<string> => readInputText(path, "the file").catch(() => "");

async function pathsIn(folder: string): Promise<string[]> {
  return await Array.fromAsync(Deno.readDir(folder), ({ name }) => join(folder, name)).catch(() => []);
}

/** None, where no systemd would start them. */
async function enabledUnits(): Promise<string[]> {
  if (!await systemdRuns()) return [];
  const wants = (await pathsIn(UNIT_FOLDER)).filter((path) => /\.(wants|requires)$/.test(path));
  return (await Promise.all(wants.map(pathsIn))).flat().filter((path) => path.endsWith(".service"));
}

/** One that cannot be read through may hold some too. */
async function holdsKeys(database: string): Promise<boolean> {
  using file = await Deno.open(database).catch(() => undefined);
  return file !== undefined &&
    await fileSource(file).then(readContents).then(({ revision }) => revision > 1, () => true);
}

/** What shows that this machine has a cluster of another making, if anything does. */
async function describeOtherEtcd(): Promise<string | undefined> {
  const enabled = await enabledUnits();
  for (const path of enabled) {
    if (RUNS_ETCD.test(await textOf(path))) return `${path.split("/").at(-1)} is enabled, and runs etcd`;
  }
  const units = (await pathsIn(UNIT_FOLDER)).filter((path) => /etcd[^/]*\.service$/.test(path));
  const files = [
    ...units,
    ...USUAL_SETTINGS,
    ...(await pathsIn(SETTINGS_FOLDER)).filter((path) => !/\.(key|pem)$/.test(path)),
  ];
  const named = [...(await Promise.all(files.map(textOf))).join("\n").matchAll(NAMES_DATA)].map(([, path]) => path);
  for (const top of new Set([...named, ...USUAL_DATA])) {
    for (const folder of [top, ...await pathsIn(top)]) {
      if (await holdsKeys(join(folder, "member/snap/db"))) return `etcd's data in ${quote(folder)} holds keys`;
    }
  }
  const served = enabled.some((path) => path.endsWith(`/${PROXY_UNIT}`)) ? await clusterOfProxyService() : undefined;
  return served && `${PROXY_UNIT} gives cluster ${served} to this machine's clients`;
}

/** A node that is to join is let through, and so is one that has been in a cluster. */
export async function refuseBesideOtherEtcd(
  store: NodeStore,
  wanted: WantedNode,
  { force, rejoin, signal, log }: Reporting & { force: boolean; rejoin: boolean },
): Promise<void> {
  if (wanted.settings.role !== "etcd" || hasEverJoined(await store.readState())) return;
  const { data, database } = dataPlacesOf(store, wanted.flags);
  const takeOver = 'to keep that cluster, start its etcd and run "quorate node take-over"';
  if (await statIfExists(database)) {
    if (rejoin || await authorityInOwnData(store, wanted.secrets.token, database).catch(() => undefined)) return;
    const remedy = `${takeOver}; if it is a node's, give that cluster's --token-file; otherwise move it away`;
    throw new QuorateError("refused", `${quote(data)} holds another etcd's data; ${remedy}`);
  }
  const other = await describeOtherEtcd();
  if (!other) return;
  const others = await greetOthers(await readKnownNode(store, wanted.settings, wanted), signal);
  if (force || others.some(({ said }) => said?.hasEverJoined)) return log.warn(printable(`on this machine, ${other}`));
  const remedy = `${takeOver}; --force founds an empty one all the same`;
  throw new QuorateError("refused", printable(`this node would found a new cluster, but ${other}; ${remedy}`));
}
