import { randomBytes } from "node:crypto";
import { basename, dirname } from "node:path";
import { restore, type RestoreOptions } from "../../backup/restore/restore.ts";
import { FolderStore } from "../../backup/store/folder-store.ts";
import type { Store } from "../../backup/store/store.ts";
import { type VerifyOptions } from "../../backup/verify.ts";
import { Cluster } from "../../cluster/cluster.ts";
import { hostIn } from "../../core/endpoint.ts";
import { QuorateError } from "../../core/errors.ts";
import type { Member } from "../../core/member.ts";
import { requireRestoreTools } from "../../etcd/restore-tool.ts";
import { readWalPosition } from "../../etcd/wal.ts";
import { sleep } from "../../sys/time.ts";
import { stopLeftovers } from "../child.ts";
import { type LocalNode, passingAccess } from "../state/local-node.ts";
import { livingAuthorities, sealAuthority } from "../pki/authority.ts";
import { LOG_POSITION_FORMAT, MEMORY_FORMAT, SETTINGS_FORMAT } from "../state/records.ts";
import { clientEndpointAt, peerUrlAt } from "../state/settings.ts";
import { askNode } from "../peers/supervisor.ts";
import { findClusters, greetOthers, newerAuthority } from "../peers/survey.ts";
import { type FormerVoter, judgeReset, requireOwnDataGivenUp } from "./judge.ts";
import { type Origin, originInBackup, originOnDisk, ownRevision } from "./origin.ts";
import { snapshotOwnData } from "./own-data.ts";
import { commitReset, finishReset, RESET_STAGING } from "./swap.ts";

const LOG_QUESTION = { path: "/v1/log", format: LOG_POSITION_FORMAT, patienceMs: 10_000 };

export interface ResetOptions extends VerifyOptions {
  lost: string[];
  /** Default: the node's own data. */
  backup?: { store: Store; name: string } & Pick<RestoreOptions, "highestBackup">;
  etcdutl?: string;
  tempDir: string;
  env: Record<string, string>;
  dryRun: boolean;
  /** Makes the node's folder, on an empty machine. */
  beforeChange(): Promise<void>;
}

export interface ResetResult {
  changed: boolean;
  /** Absent in a dry run. */
  clusterId?: string;
  succeeds: string;
  /** Where the old data went. */
  aside?: string;
  /** What the node said of itself before this is about the old cluster. */
  atMs: number;
}

/** Makes this node a new cluster of one. Until one rename, nothing of the node's has changed. */
export async function resetNode(node: LocalNode, options: ResetOptions): Promise<ResetResult> {
  const { folder, memory } = node;
  const greeted = await greetOthers(node, options.signal);
  const origin = options.backup
    ? await originInBackup(node, options.backup, greeted.authorities, options)
    : await originOnDisk(node, greeted.authorities, options);
  const known = [origin.authority, ...greeted.authorities];
  // Clients hold the latest CA, which may be later than the backup's.
  const authority = newerAuthority(origin.authority, known) ?? origin.authority;
  const answering = await findClusters(node, livingAuthorities(known), options.signal);
  const ownAnswers = answering.some(({ view }) => view.clusterId === node.authority?.clusterId);
  if (
    node.authority && memory.reset?.request === origin.request && await folder.hasData() &&
    (ownAnswers || memory.members.length === 1)
  ) {
    if (options.backup) {
      options.log.warn("nothing is restored again; to go back to it anew, stop the nodes, and reset an empty one");
    }
    return {
      changed: false,
      clusterId: node.authority!.clusterId,
      succeeds: node.authority!.succeeds.at(-1)!,
      atMs: 0,
    };
  }
  if (answering.length > 0) {
    const remedy = 'a reset would split it; for a dead member, use "quorate member remove" and "quorate node up"';
    throw new QuorateError("refused", `cluster ${answering[0].view.clusterId} has a quorum, and ${remedy}`);
  }
  const own = options.backup ? undefined : await readWalPosition(folder.walDir);
  if (own && own.clusterId !== authority.clusterId) {
    throw new QuorateError(
      "refused",
      `this node's data is of cluster ${own.clusterId}, which was reset into ${authority.clusterId}; reset a node of that`,
    );
  }
  const voters = await formerVoters(node, { ...origin, authority }, own?.memberId, options);
  judgeReset(voters, own, options.lost);
  if (options.backup && await folder.hasData()) requireOwnDataGivenUp(voters, options.lost);
  await requireRestoreTools(options.etcdutl, options);
  if (options.dryRun) return { changed: true, succeeds: authority.clusterId, atMs: 0 };
  await options.beforeChange();
  using _paused = await pauseNode(node, options);
  const clusterId = await stage(node, { ...origin, authority }, options).catch(async (error) => {
    await folder.remove(RESET_STAGING);
    throw error;
  });
  await commitReset(folder);
  return {
    changed: true,
    clusterId,
    succeeds: authority.clusterId,
    aside: await finishReset(folder, options.log),
    atMs: Date.now(),
  };
}

async function formerVoters(
  node: LocalNode,
  origin: Origin,
  ownId: string | undefined,
  { signal, log }: ResetOptions,
): Promise<FormerVoter[]> {
  const hostOf = ({ peerUrls }: Member): string => hostIn(peerUrls[0] ?? "") ?? "";
  const endpoints = [...node.farEndpoints, ...origin.members.map(hostOf).filter(Boolean).map(clientEndpointAt)];
  using cluster = new Cluster(await passingAccess(origin.authority, endpoints), { signal, log });
  const view = await cluster.look();
  if (view.quorum) {
    throw new QuorateError("refused", `cluster ${view.clusterId} has a quorum, and a reset would split it`);
  }
  const members: (Member & { client?: unknown })[] = view.members.length > 0 ? view.members : origin.members;
  // A node may have another address by now.
  const hosts = [...new Set([...members.map(hostOf), ...node.settings.peers])].filter((host) =>
    host !== node.settings.address
  );
  const told = await Promise.all(hosts.map((host) => askNode(node, host, LOG_QUESTION, signal).catch(() => undefined)));
  const logs = told.filter((log) => log?.clusterId === origin.authority.clusterId);
  return members.filter(({ learner }) => !learner).map((member) => ({
    ...member,
    self: ownId === undefined ? hostOf(member) === node.settings.address : member.id === ownId,
    runs: member.client !== undefined,
    log: member.id
      ? logs.find((log) => log!.memberId === member.id)
      : logs.find((log) => log === told[hosts.indexOf(hostOf(member))]),
  }));
}

/** Has a running node stop its etcd, and wait. If we die, it goes on. */
async function pauseNode({ folder }: LocalNode, { signal, log }: ResetOptions): Promise<Disposable> {
  using held = new DisposableStack();
  if (!held.use(await folder.lock("pause"))) throw new QuorateError("refused", "another reset of this node is running");
  while (!held.use(await folder.lock("data"))) await sleep(0, signal);
  await stopLeftovers(folder, log);
  return held.move();
}

async function stage(node: LocalNode, { authority, request }: Origin, options: ResetOptions): Promise<string> {
  const { folder, settings: { name, address, peers, saved } } = node;
  await folder.remove(RESET_STAGING);
  await folder.makeFolder(RESET_STAGING);
  if (!options.backup && !node.authority) await node.adopt(authority);
  const own = options.backup ? undefined : await snapshotOwnData(node, options);
  await folder.remove(`${RESET_STAGING}/copy`);
  const backup = options.backup ?? { store: await FolderStore.open(dirname(own!), false), name: basename(own!) };
  const self = { name, peerUrls: [peerUrlAt(address)] };
  const { plan: { clusterId } } = await restore(backup.store, backup.name, {
    ...options,
    name,
    initialCluster: [self],
    // A random token gives new IDs, so that no old member or proxy takes this for the cluster that it knew.
    initialClusterToken: randomBytes(16).toString("hex"),
    dataDir: await folder.makeFolder(`${RESET_STAGING}/etcd`),
    skipHashCheck: false,
    knownRevision: await ownRevision(node),
    highestBackup: options.backup?.highestBackup,
  });
  const succeeds = [...authority.succeeds, authority.clusterId];
  const successor = { ...authority, clusterId, succeeds, generation: authority.generation + 1, opened: true };
  const { memberId } = (await readWalPosition(folder.at(`${RESET_STAGING}/etcd/member/wal`)))!;
  const members = [{
    ...self,
    id: memberId,
    clientUrls: [clientEndpointAt(address).url],
    learner: false,
    started: true,
  }];
  await folder.writeText(`${RESET_STAGING}/authority.json`, sealAuthority(successor, node.token));
  await folder.write(`${RESET_STAGING}/memory.json`, MEMORY_FORMAT, { been: true, members, reset: { request, peers } });
  await folder.write(`${RESET_STAGING}/settings.json`, SETTINGS_FORMAT, { flags: saved });
  return clusterId;
}
