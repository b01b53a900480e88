import { findSelf } from "../../cluster/self.ts";
import { MAX_ENDPOINTS, parseEndpoint, shareUrl } from "../../core/endpoint.ts";
import { QuorateError, systemReason } from "../../core/errors.ts";
import { printable } from "../../core/text.ts";
import { chooseRestoreTool, requireRestoreTools, type RestoreTool, runRestoreTool } from "../../etcd/restore-tool.ts";
import { directRoute } from "../../net/route.ts";
import { findOwner } from "../../sys/accounts.ts";
import { scope } from "../../sys/time.ts";
import { BoltReader } from "../format/bolt.ts";
import { pagedSource } from "../format/source.ts";
import type { Peer } from "../format/contents.ts";
import type { SnapshotRecord } from "../format/record.ts";
import { Scratch } from "../store/scratch.ts";
import { placeOf, type Store } from "../store/store.ts";
import { requireRoom, requireWritable } from "../store/writable.ts";
import { describeBare, needsCopy, type Verified, type VerifyOptions, verifySnapshot } from "../verify.ts";
import { copyWithBump } from "./build.ts";
import { bumpLeadingTo, chooseBump, USUAL_BUMP } from "./bump.ts";
import { notedRevision, noteRevision } from "./known-revision.ts";
import { inspectDataFolder, isVacant, occupied, Staging } from "./data-folder.ts";
import { membersToRestore, planRestore, refuseDoubtfulLearners, type RestorePlan, type RestoreWishes } from "./plan.ts";
import { walOccupied } from "./wal-folder.ts";

/** etcd's log takes two files of 64 MB, and its database grows at the start. */
const LOG_BYTES = 200e6;
const DIAL_MS = 1000;

export interface RestoreOptions extends VerifyOptions, RestoreWishes {
  /** Absolute. */
  dataDir: string;
  /** Absolute, and apart from the data. */
  walDir?: string;
  etcdutl?: string;
  /** The etcd in use, beside which the restore tool is looked for first. */
  etcd?: string;
  owner?: string;
  bumpRevision?: number;
  /** One that the cluster has had, if the caller knows any. */
  knownRevision?: number;
  /** The backup with the highest revision of a cluster with any of these members. */
  highestBackup?(members: Peer[]): Promise<SnapshotRecord | undefined>;
  skipHashCheck: boolean;
  /** Nobody will use the result, so the old cluster may run, and keeps its room. Default: false. */
  isDrill?: boolean;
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
    ? await Scratch.create(staging?.path ?? options.tempDir, "restore", staging !== undefined, options)
    : undefined;
  const snapshot = await verifySnapshot(store, name, { ...options, allowBare: options.skipHashCheck, copyTo: copy });
  if (snapshot.bare) log.warn(describeBare(snapshot));
  if (!snapshot.record && !options.initialCluster) {
    refuseDoubtfulLearners(snapshot.contents!.members);
    const members = snapshot.contents!.members.map(({ name }) => name).join();
    log.warn("there is no record, so the members are the snapshot's own, which may include removed ones", { members });
  }
  const tool = chooseRestoreTool(tools, snapshot.record?.etcdVersion ?? snapshot.contents!.storageVersion, log);

  const former = snapshot.record?.members ?? snapshot.contents!.members;
  const listed = membersToRestore(former, options);
  const local = options.name ?? await localMember(listed);
  const planWith = (bump: number): RestorePlan => {
    // Members that differ in their revision must not form one cluster.
    const usual = bump === 0 || (bump === USUAL_BUMP && tool.canBumpRevision);
    return planRestore(listed, options, local, snapshot.sha256.slice(0, 32) + (usual ? "" : `-${bump}`));
  };
  const earlierBump = restoredFrom === undefined ? undefined : Number(restoredFrom.split(" ").at(-1));
  const bumpRevision = options.bumpRevision ?? earlierBump;
  const bump = await planBump(snapshot, listed, planWith, { ...options, bumpRevision });
  const plan = planWith(bump);
  const identity = `${snapshot.sha256} ${plan.clusterId} ${plan.self.name} ${bump}`;
  if (restoredFrom !== undefined && restoredFrom !== identity) throw occupied(dataDir);
  const runningAt = options.isDrill ? undefined : await findRunning(former, plan.self.name, options.signal);
  if (runningAt) {
    log.warn(`etcd still runs at ${runningAt}, so this is only a copy; do not start it beside that cluster`);
  }
  if (staging) {
    options.progress.show(`restoring into ${dataDir}`);
    const revision = snapshot.contents!.revision + bump;
    await using bumped = bump > 0 && !tool.canBumpRevision
      ? await Scratch.create(staging.path, "bumped", true, options)
      : undefined;
    if (bumped) {
      using file = await Deno.open(copy?.path ?? snapshot.place);
      await copyWithBump(
        await BoltReader.open(await pagedSource(file, options.signal)),
        revision,
        bumped,
        options.signal,
      );
    }
    if (options.isDrill) {
      await requireRoom(staging.path, (await Deno.stat(copy?.path ?? snapshot.place)).size + LOG_BYTES);
    }
    const { success, output } = await runRestoreTool(tool.path, [
      "snapshot",
      "restore",
      (bumped ?? copy)?.path ?? snapshot.place,
      `--data-dir=${staging.target}`,
      `--name=${plan.self.name}`,
      `--initial-advertise-peer-urls=${plan.self.peerUrls.join(",")}`,
      `--initial-cluster=${plan.initialCluster}`,
      `--initial-cluster-token=${plan.token}`,
      ...(bump > 0 && !bumped ? [`--bump-revision=${bump}`, "--mark-compacted"] : []),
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
  if (!dryRun && !runningAt && bump > 0) {
    await noteRevision(dataDir, plan.self.name, snapshot.contents!.revision + bump).catch((error) =>
      log.warn(
        `cannot note the revision beside ${dataDir} (${
          systemReason(error)
        }), so give a later restore a higher --bump-revision`,
      )
    );
  }
  return { snapshot, plan, tool, bump, changed: restoredFrom === undefined, runningAt };
}

/** The other members are asked only where this one is new: in a real restore, they may have been started already. */
async function findRunning(former: Peer[], name: string, signal: AbortSignal): Promise<string | undefined> {
  const own = former.filter((member) => member.name === name);
  return await answeringUrl(own.length > 0 ? own : former, signal);
}

async function answeringUrl(members: Peer[], signal: AbortSignal): Promise<string | undefined> {
  using wait = scope(signal, DIAL_MS);
  const dials = members.flatMap(({ peerUrls }) => peerUrls).slice(0, MAX_ENDPOINTS)
    .map(async (url) => ((await directRoute.stream(parseEndpoint(url).address, wait.signal)).close(), url));
  return await Promise.any(dials).catch(() => undefined);
}

async function planBump(
  snapshot: Verified,
  members: Peer[],
  planWith: (bump: number) => RestorePlan,
  options: RestoreOptions,
): Promise<number> {
  const { bumpRevision: given, log } = options;
  const { revision } = snapshot.contents!;
  const { name, peerUrls } = planWith(0).self;
  const highest = await options.highestBackup?.(snapshot.record?.members ?? snapshot.contents!.members);
  // The other members may have been restored from this snapshot before, and run, and wait for this one.
  // Before etcd 3.6, a member that has never started has no name.
  if (highest?.members.some((member) => shareUrl(member.peerUrls, peerUrls) && member.clientUrls.length === 0)) {
    const theirs = given ?? bumpLeadingTo(revision, highest.revision);
    const others = members.filter((member) => member.name !== name);
    if (planWith(theirs).clusterId === highest.clusterId && await answeringUrl(others, options.signal)) return theirs;
  }

  const noted = await notedRevision(options.dataDir, name);
  const knownRevision = Math.max(noted, highest?.revision ?? 0, options.knownRevision ?? 0);
  const bump = given ?? chooseBump({ revision, knownRevision, members: members.length, nowMs: Date.now() });
  if (given === undefined && members.length > 1 && bump !== USUAL_BUMP) {
    const why = `this cluster has been at revision ${knownRevision}, and must not go back`;
    if (options.initialClusterToken !== undefined) {
      throw new QuorateError("refused", `${why}; give --bump-revision ${bump} on every node`);
    }
    log.warn(`${why}, so the bump is ${bump}; use the printed commands on the other nodes`);
  } else if (bump > 0 && revision + bump < knownRevision) {
    log.warn(`this cluster has been at revision ${knownRevision}, so --bump-revision ${bump} takes it back`);
  }
  return bump;
}

async function localMember(listed: Peer[]): Promise<string | undefined> {
  const members = listed.map((peer) => ({ ...peer, id: peer.name, clientUrls: [], learner: false, started: true }));
  const byAddress = await findSelf(members, undefined).catch(() => undefined);
  return (byAddress ?? listed.find(({ name }) => name.toLowerCase() === Deno.hostname().toLowerCase()))?.name;
}
