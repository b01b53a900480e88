// `node reset`.
import { randomBytes } from "node:crypto";
import { basename, dirname, join } from "node:path";
import { restore } from "../../../backup/restore/restore.ts";
import { FolderStore } from "../../../backup/store/folder-store.ts";
import { Cluster } from "../../../cluster/cluster.ts";
import { hostIn } from "../../../core/endpoint.ts";
import { QuorateError } from "../../../core/errors.ts";
import { clientEndpoints, type Member } from "../../../core/member.ts";
import { requireRestoreTools } from "../../../etcd/restore-tool.ts";
import { readSoundPosition } from "../../../etcd/wal-checksums.ts";
import { readWalPosition } from "../../../etcd/wal.ts";
import { newPrivateKey } from "../../../net/x509.ts";
import type { Logger } from "../../../sys/log.ts";
import { openRequest, refuseOlderNode } from "../../control/client.ts";
import { type KnownNode, possibleEndpoints, readKnownNode } from "../../local/known-node.ts";
import { LOG_POSITION_FORMAT } from "../../peers/messages.ts";
import { askNode } from "../../peers/supervisor.ts";
import { greetOthers, lookAtClusters, lookChecked } from "../../peers/survey.ts";
import { ephemeralAccess } from "../../pki/access.ts";
import { newCa, sealAuthority } from "../../pki/authority.ts";
import { refuseOtherCa } from "../../pki/signing-ca.ts";
import { stopLeftovers } from "../../process/child.ts";
import { findEtcdToRun } from "../../roles/etcd/program.ts";
import {
  type Authority,
  livingAuthorities,
  newerAuthority,
  successorOf,
  unfinishedChange,
} from "../../rules/authority.ts";
import {
  type FormerVoter,
  isResetDone,
  judgeAuthOff,
  judgeReset,
  refuseOutvotedData,
  refuseQuorum,
  requireOwnDataGivenUp,
} from "../../rules/reset.ts";
import { NEEDS_GIVEN_FILES, NEEDS_NO_FILES } from "../../rules/given-files.ts";
import { requireFreshCa } from "../../rules/rotation.ts";
import { knownAuthorities } from "../../rules/start.ts";
import { digestOf, transitions } from "../../rules/state.ts";
import { retireToken } from "../../rules/token.ts";
import { isService } from "../../service/systemd.ts";
import { endpointOn, peerUrlOf } from "../../settings/addresses.ts";
import { holdsData, makeGivenFolders } from "../../settings/folders.ts";
import { saveWantedSecrets, type WantedNode } from "../../settings/wanted.ts";
import type { NodeStore } from "../../state/store.ts";
import { StoreWriter } from "../../state/writer.ts";
import { awaitServing, watchNode } from "../waiting.ts";
import { authorityInLaterBackup } from "./later-authority.ts";
import type { ResetOptions } from "./options.ts";
import { type Origin, originInBackup, originOnDisk, ownRevision } from "./origin.ts";
import { snapshotOwnData } from "./own-data.ts";

const LOG_QUESTION = { path: "/v1/log", format: LOG_POSITION_FORMAT, patienceMs: 10_000 };

export interface ResetResult {
  changed: boolean;
  /** Absent in a dry run. */
  clusterId?: string;
  succeeds: string;
  /** Where the old data went. */
  aside?: string;
}

/** A running node has done this by itself. */
export async function finishAbandonedReset(store: NodeStore, log: Logger): Promise<void> {
  using _writer = await store.hasCommittedReset() ? await StoreWriter.tryOpen(store, log) : undefined;
}

/** Makes this node a new cluster of one, and waits for it to serve if it runs. */
export async function resetNode(
  store: NodeStore,
  wanted: WantedNode,
  options: ResetOptions,
): Promise<ResetResult & { serving: boolean }> {
  const node = await readKnownNode(store, wanted.settings, wanted, options.log);
  const sinceMs = Date.now();
  // systemd may be replacing a node that was frozen.
  const ranAsService = await store.isRunning() && await isService(store);
  const result = await judgeAndReset(node, wanted, options);
  const serving = !options.dryRun && (ranAsService || await store.isRunning());
  if (serving) await awaitServing(store, { digest: digestOf(await store.readConfiguration()), sinceMs }, options);
  return { ...result, serving };
}

/** Until one rename, nothing of the node's has changed. */
async function judgeAndReset(node: KnownNode, wanted: WantedNode, options: ResetOptions): Promise<ResetResult> {
  const { store, state, authority: own } = node;
  await store.requireDisk();
  if (!await store.exists() && await holdsData(store, wanted.flags)) {
    const remedy = 'run "quorate node up" with these settings first, or move that data away';
    throw new QuorateError("refused", `--data-dir holds data that may be newer than the backup; ${remedy}`);
  }
  if (!options.backup) refuseOutvotedData(state, node.settings.name, options.lost);
  const told = knownAuthorities({ state, authority: own, others: await greetOthers(node, options.signal) });
  const found = options.backup
    ? await originInBackup(node, options.backup, told, options)
    : await originOnDisk(node, told, options);
  const later = await authorityInLaterBackup(found, node.token, options);
  const known = [found.authority, ...told, ...later ? [later] : []];
  // Clients hold the latest CA, which may be later than the backup's.
  const origin = { ...found, authority: newerAuthority(found.authority, known) ?? found.authority };
  if (!origin.authority.given !== !node.settings.given) {
    throw new QuorateError("usage", node.settings.given ? NEEDS_NO_FILES : NEEDS_GIVEN_FILES);
  }
  const { clusterId: succeeds } = origin.authority;
  const looks = await lookAtClusters(node, livingAuthorities(known), options.signal);
  const answering = looks.filter(({ view, split }) => view || split).map(({ authority }) => authority.clusterId);
  const hasData = await store.hasData();
  const log = options.backup ? undefined : await readSoundPosition(store.pathOf("wal"));
  const rerun = own && hasData && state.reset?.request === origin.request
    ? { ownId: own.clusterId, members: node.members }
    : undefined;
  if (isResetDone({ answering, rerun, dataOf: log?.clusterId, succeeds })) {
    if (options.backup) {
      options.log.warn("nothing is restored again; to go back to it anew, stop the nodes, and reset an empty one");
    }
    return { changed: false, clusterId: own!.clusterId, succeeds: own!.succeeds.at(-1)! };
  }
  const voters = await formerVoters(node, origin, log?.memberId, options);
  judgeReset(voters, log, options.lost);
  if (options.backup && hasData) requireOwnDataGivenUp(voters, options.lost);
  const authOff = origin.contents && judgeAuthOff(origin.authority, origin.contents.authVersion, options.allowAuthOff);
  if (authOff) options.log.warn(authOff);
  if (needsNewCa(origin)) requireFreshCa(origin.authority, options);
  else if (origin.retires) refuseOtherCa(options.signer, origin.authority);
  await requireRestoreTools(options.etcdutl, options);
  const etcd = options.backup ? undefined : await findEtcdToRun(node, { installedFails: false });
  if (etcd?.heldBack) options.log.warn(etcd.heldBack);
  if (options.dryRun) return { changed: true, succeeds };
  await store.create();
  using held = new DisposableStack();
  const writer = await takeStore(store, held, options);
  await stopLeftovers(store, options.log);
  await saveWantedSecrets(writer, wanted);
  await makeGivenFolders(store, wanted);
  await writer.linkFolders(wanted.flags);
  const done = await stageAndCommit(node, writer, { ...origin, etcd }, options).finally(() => writer.staging.abandon());
  return { changed: true, succeeds, ...done };
}

async function formerVoters(
  node: KnownNode,
  origin: Origin,
  ownId: string | undefined,
  { signal, log }: ResetOptions,
): Promise<FormerVoter[]> {
  const hostOf = ({ peerUrls }: Member): string => hostIn(peerUrls[0] ?? "") ?? "";
  const guessed = origin.members.map(hostOf).filter(Boolean).map((host) => endpointOn(host, node.settings.clientPort));
  const endpoints = [...possibleEndpoints(node), ...origin.members.flatMap(clientEndpoints), ...guessed];
  using cluster = new Cluster(await ephemeralAccess(node, origin.authority, endpoints), { signal, log });
  const { view, localView, split } = await lookChecked(cluster);
  refuseQuorum(view || split ? [origin.authority.clusterId] : []);
  const members: (Member & { client?: unknown })[] = localView?.members ?? origin.members;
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

/** Has a running node stop its etcd, and wait until `held` is disposed. If we die, it goes on. */
function takeStore(store: NodeStore, held: DisposableStack, options: ResetOptions): Promise<StoreWriter> {
  return watchNode(store, options, async (seen) => {
    refuseOlderNode(seen);
    if (seen.node === "silent") return undefined;
    if (seen.node === "answers") {
      held.use(await openRequest(store, { verb: "pause" }, options.signal));
      return held.use(await StoreWriter.open(store, options.log));
    }
    const writer = held.use(await StoreWriter.tryOpen(store, options.log));
    // The service may have been started just now.
    if (writer || await store.isRunning()) return writer;
    throw new QuorateError("refused", "another reset of this node is running");
  });
}

async function stageAndCommit(
  node: KnownNode,
  writer: StoreWriter,
  { authority, request, retires, etcd }: Origin & { etcd?: { path: string; version: string } },
  options: ResetOptions,
): Promise<{ clusterId: string; aside?: string }> {
  const { name, client, peers, saved } = node.settings;
  const staging = await writer.beginReset();
  const own = etcd &&
    await snapshotOwnData(node, { writer, clusterId: authority.clusterId, staging, program: etcd.path }, options);
  const backup = options.backup ?? { store: await FolderStore.open(dirname(own!), false), name: basename(own!) };
  const self = { name, peerUrls: [peerUrlOf(node.settings)] };
  const dataDir = await writer.staging.makeDataDir();
  const { plan: { clusterId } } = await restore(backup.store, backup.name, {
    ...options,
    name,
    initialCluster: [self],
    // A random token gives new IDs, so that no old member or proxy takes this for the cluster that it knew.
    initialClusterToken: randomBytes(16).toString("hex"),
    dataDir,
    skipHashCheck: false,
    knownRevision: await ownRevision(node),
    highestBackup: options.backup?.highestBackup,
  });
  const { memberId } = (await readWalPosition(join(dataDir, "member/wal")))!;
  const member = { ...self, id: memberId, clientUrls: [client.url], learner: false, started: true };
  const kept = needsNewCa({ authority, retires }) ? await withNewCa(authority, retires!, options) : authority;
  const sealed = sealAuthority(successorOf(kept, clusterId), node.token);
  const transition = transitions.reset(saved, { request, peers, etcdVersion: etcd?.version });
  return { clusterId, aside: await writer.commitReset(transition, sealed, [member]) };
}

/** The old token may have leaked, and with it the CA that it opens. A later copy may have dropped that one already. */
function needsNewCa({ authority, retires }: Pick<Origin, "authority" | "retires">): boolean {
  return retires !== undefined &&
    (!authority.retiredTokens?.includes(retires) || unfinishedChange(authority) === "token");
}

async function withNewCa(authority: Authority, oldId: string, { signer, log }: ResetOptions): Promise<Authority> {
  if (!authority.given) {
    log.warn('the cluster has a new CA; run "quorate cert renew" on each machine that has issued clients');
  }
  const ca = signer ?? await newCa();
  return retireToken(authority, oldId, { ca, jwtKey: newPrivateKey(), atOnce: true }, Date.now());
}
