import { findSelf } from "../../cluster/self.ts";
import { MAX_ENDPOINTS, parseEndpoint } from "../../core/endpoint.ts";
import { QuorateError } from "../../core/errors.ts";
import { printable } from "../../core/text.ts";
import { chooseRestoreTool, requireRestoreTools, type RestoreTool, runRestoreTool } from "../../etcd/restore-tool.ts";
import { directRoute } from "../../net/route.ts";
import { findOwner } from "../../sys/accounts.ts";
import type { Reporting } from "../../sys/log.ts";
import { scope } from "../../sys/time.ts";
import type { Peer } from "../format/contents.ts";
import { Scratch } from "../store/scratch.ts";
import { placeOf, type Store } from "../store/store.ts";
import { requireWritable } from "../store/writable.ts";
import { needsCopy, type Verified, verifySnapshot } from "../verify.ts";
import { inspectDataFolder, isVacant, occupied, Staging } from "./data-folder.ts";
import { membersToRestore, planRestore, refuseDoubtfulLearners, type RestorePlan, type RestoreWishes } from "./plan.ts";
import { walOccupied } from "./wal-folder.ts";

// etcd's own advice: more than a busy cluster writes in a week.
const USUAL_BUMP = 1_000_000_000;
const DIAL_MS = 1000;

export interface RestoreOptions extends Reporting, RestoreWishes {
  /** Absolute. */
  dataDir: string;
  /** Absolute, and apart from the data. */
  walDir?: string;
  etcdutl?: string;
  owner?: string;
  bumpRevision?: number;
  /** In place of the usual bump, if the snapshot is below it. */
  reachRevision?: number;
  skipHashCheck: boolean;
  dryRun: boolean;
  /** Where a run that must not touch the data folder unpacks. */
  tempDir: string;
  env: Record<string, string>;
}

export interface Restored {
  snapshot: Verified;
  plan: RestorePlan;
  tool: RestoreTool;
  bump: number;
  changed: boolean;
  /** A peer URL at which the member that this would replace still runs. */
  runningAt?: string;
}

/** Makes one member's data folder from a snapshot. The folder gets the whole of it, or stays as it was. */
export async function restore(store: Store, name: string, options: RestoreOptions): Promise<Restored> {
  const { dataDir, walDir, dryRun, log } = options;
  const { restoredFrom } = await inspectDataFolder(dataDir, walDir);
  const owner = options.owner === undefined ? undefined : await findOwner(options.owner, options.env);
  const tools = await requireRestoreTools(options.etcdutl, options);
  if (restoredFrom === undefined) await requireWritable(dataDir);
  if (restoredFrom === undefined && walDir) {
    if (!await isVacant(walDir)) throw walOccupied(walDir);
    await requireWritable(walDir);
  }

  await using staging = dryRun || restoredFrom !== undefined ? undefined : await Staging.create(dataDir);
  await using copy = await needsCopy(store, name)
    ? await Scratch.create(staging?.path ?? options.tempDir, "restore", staging !== undefined)
    : undefined;
  const snapshot = await verifySnapshot(store, name, { ...options, allowBare: options.skipHashCheck, copyTo: copy });
  if (snapshot.bare) log.warn(`${snapshot.place} has no checksum, and may lack the writes that were only in the WAL`);
  if (!snapshot.record && !options.initialCluster) {
    refuseDoubtfulLearners(snapshot.contents!.members);
    const members = snapshot.contents!.members.map(({ name }) => name).join();
    log.warn("there is no record, so the members are the snapshot's own, which may include removed ones", { members });
  }
  const tool = chooseRestoreTool(tools, snapshot.record?.etcdVersion ?? snapshot.contents!.storageVersion, log);
  const bump = chooseBump(tool, snapshot.contents!.revision, options);

  const former = snapshot.record?.members ?? snapshot.contents!.members;
  const listed = membersToRestore(former, options);
  const plan = planRestore(listed, options, options.name ?? await localMember(listed), snapshot.sha256);
  const identity = `${snapshot.sha256} ${plan.clusterId} ${plan.self.name} ${bump}`;
  if (restoredFrom !== undefined && restoredFrom !== identity) throw occupied(dataDir);
  const runningAt = await findRunning(former, plan.self.name, options.signal);
  if (runningAt) {
    log.warn(`etcd still runs at ${runningAt}, so this is only a copy; do not start it beside that cluster`);
  }
  if (staging) {
    options.progress.show(`restoring into ${dataDir}`);
    const { success, output } = await runRestoreTool(tool.path, [
      "snapshot",
      "restore",
      copy?.path ?? snapshot.place,
      `--data-dir=${staging.target}`,
      `--name=${plan.self.name}`,
      `--initial-advertise-peer-urls=${plan.self.peerUrls.join(",")}`,
      `--initial-cluster=${plan.initialCluster}`,
      `--initial-cluster-token=${plan.token}`,
      ...(bump > 0 ? [`--bump-revision=${bump}`, "--mark-compacted"] : []),
      ...(snapshot.bare ? ["--skip-hash-check"] : []),
    ], options);
    const lines = output.trim().split("\n");
    for (const line of lines) log.debug(line);
    if (!success) {
      const said = lines.findLast((line) => /^(Error|panic):/.test(line)) ?? lines.at(-1)!;
      throw new QuorateError("failed", `${tool.path} could not restore ${placeOf(store, name)}: ${printable(said)}`);
    }
    await staging.commit(identity, owner, walDir);
  }
  return { snapshot, plan, tool, bump, changed: restoredFrom === undefined, runningAt };
}

/** The other members are asked only where this one is new: in a real restore, they may have been started already. */
async function findRunning(former: Peer[], name: string, signal: AbortSignal): Promise<string | undefined> {
  const own = former.filter((member) => member.name === name);
  using wait = scope(signal, DIAL_MS);
  const dials = (own.length > 0 ? own : former).flatMap(({ peerUrls }) => peerUrls).slice(0, MAX_ENDPOINTS)
    .map(async (url) => ((await directRoute.stream(parseEndpoint(url).address, wait.signal)).close(), url));
  return await Promise.any(dials).catch(() => undefined);
}

function chooseBump(
  tool: RestoreTool,
  revision: number,
  { bumpRevision, reachRevision = 0, log }: RestoreOptions,
): number {
  if (tool.canBumpRevision) return bumpRevision ?? (reachRevision > revision ? reachRevision - revision : USUAL_BUMP);
  if (bumpRevision) {
    throw new QuorateError(
      "refused",
      `${tool.path} cannot bump the revision, and members that differ in it are corrupt; use the same tool on every node`,
    );
  }
  log.warn(
    `${tool.path} cannot bump the revision, so revisions will repeat; ` +
      "restart every client that watches or caches: each kube-apiserver, controller and kubelet",
  );
  return 0;
}

async function localMember(listed: Peer[]): Promise<string | undefined> {
  const members = listed.map((peer) => ({ ...peer, id: peer.name, clientUrls: [], learner: false, started: true }));
  const byAddress = await findSelf(members, undefined).catch(() => undefined);
  return (byAddress ?? listed.find(({ name }) => name.toLowerCase() === Deno.hostname().toLowerCase()))?.name;
}
