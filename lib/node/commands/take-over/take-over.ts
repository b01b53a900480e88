// `node take-over`.
import { backUp } from "../../../backup/save/backup.ts";
import { FolderStore } from "../../../backup/store/folder-store.ts";
import type { Cluster } from "../../../cluster/cluster.ts";
import { Operation } from "../../../coordination/operation.ts";
import { nodeHolder } from "../../../coordination/reservation.ts";
import { isKind, messageOf, QuorateError } from "../../../core/errors.ts";
import { type Member, memberLabel, plainMember } from "../../../core/member.ts";
import { quote } from "../../../core/text.ts";
import type { Credentials } from "../../../etcd/wire/transport.ts";
import { beginMaintenance } from "../../../maintenance/begin.ts";
import {
  newAuthority,
  openAuthority,
  readStoredAuthority,
  sealAuthority,
  storeAuthority,
} from "../../pki/authority.ts";
import { runnerNamed } from "../../process/program.ts";
import { showsGivenFiles } from "../../rules/authority.ts";
import { logFilesOf } from "../../rules/carry.ts";
import { transitions } from "../../rules/state.ts";
import { acceptsOutage } from "../../rules/turn.ts";
import { requireFreePorts } from "../../run/ports.ts";
import { unitIs } from "../../service/systemctl.ts";
import { clusterOfProxyService, isService, planService, requireSystemd } from "../../service/systemd.ts";
import { NODE_UNIT, PROXY_UNIT, UNIT_FOLDER } from "../../service/unit.ts";
import type { WantedNode } from "../../settings/wanted.ts";
import { AUTHORITY_KEY } from "../../state/entries.ts";
import { NodeStore } from "../../state/store.ts";
import { StoreWriter } from "../../state/writer.ts";
import { requireKnownEtcdArgs } from "../foresee.ts";
import { checkRestart } from "../restart-checks.ts";
import { checkServicePlaces, saveSettings, warnOfOtherSettings } from "../up.ts";
import type { Watching } from "../waiting.ts";
import { readOldFiles } from "./old-files.ts";
import { lockTakeOver, readTakeOver, type TakeOverRecord, writeTakeOver } from "./record.ts";
import { type EtcdChoice, findRunningEtcd, fullUnitName, unitOfProcess } from "./running-etcd.ts";
import {
  adviseOnDenial,
  combineFlags,
  readProxyFlags,
  requireSameListeners,
  type Survey,
  surveyEtcd,
} from "./survey.ts";
import { carryOut, finishInterrupted } from "./switch.ts";
import { postGuard, readUnitLines } from "./units.ts";

export interface SwitchOptions extends Watching {
  /** quorate's own file. */
  program: string;
  patienceMs: number;
  allowOutage: boolean;
  dryRun: boolean;
}

export interface TakeOverWish extends EtcdChoice {
  /** The operator's, as they are saved. */
  flags: string[];
  credentials?: Credentials;
  /** Those that a node shares with the proxy's own service. */
  proxyFlags: string[];
  /** Go on without the lines of the old unit that the node's service cannot have. */
  force: boolean;
  want(flags: string[]): Promise<WantedNode>;
}

export interface TakenOver {
  changed: boolean;
  unit: string;
  store: NodeStore;
  flags: string[];
  /** The place of the one from before. */
  snapshot?: string;
}

/** Takes the lock, once nothing is left half done. An earlier command's failure is no reason to refuse this one. */
export async function settledTakeOver(options: SwitchOptions): Promise<Disposable & { record?: TakeOverRecord }> {
  await requireSystemd("leave etcd to whatever runs it");
  using held = new DisposableStack();
  if (!options.dryRun) {
    held.use(await lockTakeOver(options));
    await finishInterrupted(options).catch(async (error) => {
      if (options.signal.aborted || ((await readTakeOver())?.stage ?? "node") !== "node") throw error;
      options.log.warn(messageOf(error));
    });
  }
  const record = await readTakeOver();
  if (record && record.stage !== "node") {
    throw new QuorateError(
      "refused",
      "a take-over or hand-back is under way; run this without --dry-run to see its end",
    );
  }
  const kept = held.move();
  return { record, [Symbol.dispose]: () => kept.dispose() };
}

export async function takeOver(store: NodeStore, wish: TakeOverWish, options: SwitchOptions): Promise<TakenOver> {
  const { env, log, dryRun } = options;
  using settled = await settledTakeOver(options);
  const taken = settled.record && new NodeStore(settled.record.service.nodeDir);
  if (taken && await isService(taken)) {
    const asked = wish.pid ? await unitOfProcess(wish.pid) : wish.unit && fullUnitName(wish.unit);
    if (asked && asked !== settled.record!.unit && asked !== NODE_UNIT) {
      throw new QuorateError(
        "refused",
        `a machine has one node, and this one's runs the etcd of ${settled.record!.unit}`,
      );
    }
    return { changed: false, unit: settled.record!.unit, store: taken, flags: (await taken.readState()).flags };
  }
  if (await store.exists()) {
    throw new QuorateError("refused", `${quote(store.path)} holds a node already; move it away, or give --node-dir`);
  }
  const etcd = await findRunningEtcd(wish, env, log);
  const { unit } = etcd;
  const files = await readOldFiles(etcd, env);
  using survey = await surveyEtcd(etcd, wish.flags, wish.credentials, options);
  const { cluster, member, carried } = survey;
  const version =
    (member.status ?? adviseOnDenial(member.error ?? new QuorateError("denied", "etcd gives no status"))).version;
  log.info(`${unit} runs etcd ${version} as ${etcd.user}: ${memberLabel(member)} of cluster ${cluster.id}`);
  const proxyRuns = await unitIs("active", PROXY_UNIT, env);
  const hadProxy = proxyRuns || await unitIs("enabled", PROXY_UNIT, env);
  if (hadProxy) await refuseOtherProxy(cluster);
  const wanted = await wish.want(
    combineFlags(carried, hadProxy ? await readProxyFlags(wish.proxyFlags) : [], wish.flags),
  );
  requireSameListeners(etcd, wanted.settings);
  await requireKnownEtcdArgs(runnerNamed(etcd.user, env), wanted);
  const lines = await readUnitLines(etcd, logFilesOf(etcd.settings, etcd.cwd), env);
  if (lines.carried.length > 0) log.info(`the node's service gets these from ${unit}: ${lines.carried.join(" ")}`);
  refuseLeavingBehind(unit, lines.leftBehind, wish, options);
  const service = await planService(store, wanted, options.program);
  await requireFreePorts(wanted.settings, { etcd: true, proxy: proxyRuns });
  await checkServicePlaces(wanted, service, options);
  await agreeOnAuthority(cluster, wanted.secrets.token, false).catch(adviseOnDenial);
  const restart = { name: member.name, allowOutage: options.allowOutage, force: false };
  await checkRestart(cluster, restart, { ...options, tempDir: store.path });
  const result = { changed: true, unit, store, flags: wanted.flags };
  if (dryRun) return result;

  const record: TakeOverRecord = {
    ...{ stage: "old-unit", unit, hadProxy, files, etcdVersion: version, service, patienceMs: options.patienceMs },
    ...{ wasEnabled: await unitIs("enabled", unit, env), flags: carried, log: survey.log, unitLines: lines.carried },
  };
  await store.create();
  await postGuard(service.program, env);
  await writeTakeOver(record);
  const snapshot = await prepare(store, wanted, survey, options).catch(async (error) => {
    if (!options.signal.aborted) await carryOut(record, options);
    throw error;
  });
  await carryOut(await writeTakeOver({ ...record, stage: "to-node" }), options);
  await warnOfOtherSettings(store, wanted, options);
  return { ...result, snapshot };
}

async function refuseOtherProxy({ id }: Cluster): Promise<void> {
  const served = await clusterOfProxyService();
  if (served === undefined || served === id) return;
  const why = `the node would take the place of ${PROXY_UNIT}, which serves cluster ${served}`;
  throw new QuorateError("refused", `${why}; move its clients, and disable it`);
}

function refuseLeavingBehind(unit: string, names: string[], { force }: TakeOverWish, { log }: SwitchOptions): void {
  if (names.length === 0) return;
  const loss = `the node's service does not get the ${names.join(", ")} of ${unit}`;
  if (force) return log.warn(`forced: ${loss}`);
  const remedy = `put what you still need in a file in ${UNIT_FOLDER}/${NODE_UNIT}.d, and give --force`;
  throw new QuorateError("refused", `${loss}; ${remedy}`);
}

/** While the old unit still runs etcd: the node's folder, a snapshot, and the member's turn. Gives the snapshot's place. */
async function prepare(store: NodeStore, wanted: WantedNode, survey: Survey, options: SwitchOptions): Promise<string> {
  const { cluster, member } = survey;
  const { name, snapshots: { encryptTo } } = wanted.settings;
  const sealed = await agreeOnAuthority(cluster, wanted.secrets.token, true);
  {
    using writer = await StoreWriter.open(store, options.log);
    await saveSettings(writer, wanted, transitions.becomeMember);
    await writer.savePki("authority", sealed);
    await writer.saveMembers(cluster.view.members.map(plainMember));
  }
  using folder = await FolderStore.open(store.pathOf("snapshots"), true);
  const plain = { base: "before-take-over", node: name, compress: false, allowStale: false, dryRun: false };
  const { saved } = await backUp(cluster, folder, { ...options, ...plain, encryptTo, tempDir: store.path });
  await takeTurn(cluster, member, "node take-over", options);
  return saved.place;
}

/** In the node's name, so that the node gives it back once it serves. */
export async function takeTurn(
  cluster: Cluster,
  member: Member,
  reason: string,
  options: SwitchOptions,
): Promise<void> {
  const { allowOutage, dryRun } = options;
  await cluster.until((view) => view);
  await beginMaintenance(new Operation(cluster, options, dryRun), member, {
    holder: nodeHolder(member.id),
    reason,
    allowOutage: acceptsOutage(cluster.view.members, allowOutage),
    allowFailingClients: allowOutage,
    force: false,
    noForceFlag: true,
  });
}

/** The first node stores it, and the others must open it. Without `store`, it only looks. */
async function agreeOnAuthority(cluster: Cluster, token: string, store: boolean): Promise<string | undefined> {
  for (const { signal } = cluster;;) {
    const { sealed, revision } = await readStoredAuthority(cluster, signal);
    const stored = sealed === undefined ? undefined : await Promise.try(() => openAuthority(sealed, token, "etcd"))
      .catch((error) => {
        if (!isKind(error, "denied")) throw error;
        const remedy = `give the token that the other nodes have; if there are none, delete the key ${AUTHORITY_KEY}`;
        throw new QuorateError("refused", `this cluster has been taken over with another token; ${remedy}`);
      });
    if (stored?.clusterId === cluster.id) {
      if (showsGivenFiles(stored!) && !stored!.next) return sealed;
      throw new QuorateError("refused", 'the nodes sign this cluster\'s certificates; join it with "quorate node up"');
    }
    if (!store) return undefined;
    const fresh = await newAuthority(cluster.id!, { opened: true, given: true });
    await storeAuthority(cluster, { sealed: sealAuthority(fresh, token), revision }, signal);
  }
}
