// `node leave`.
import type { Cluster } from "../../cluster/cluster.ts";
import { Operation } from "../../coordination/operation.ts";
import { isKind, messageOf, QuorateError } from "../../core/errors.ts";
import { txn } from "../../etcd/kv.ts";
import { type RemovalOptions, removeMember } from "../../members/remove.ts";
import type { Reporting } from "../../sys/log.ts";
import { tidyUp } from "../../sys/time.ts";
import { observeNode, refuseOlderNode, sendRequest } from "../control/client.ts";
import { connectAsNode } from "../pki/access.ts";
import { stopLeftovers } from "../process/child.ts";
import { mayLeaveListed, ownMemberId, refuseLastVoter } from "../rules/leave.ts";
import { transitions } from "../rules/state.ts";
import { stopService } from "../service/systemctl.ts";
import { isService, removeService } from "../service/systemd.ts";
import { nodeEntryKey } from "../state/entries.ts";
import type { NodeStore } from "../state/store.ts";
import { StoreWriter } from "../state/writer.ts";

export interface LeaveOptions extends Reporting {
  env: Record<string, string>;
  /** Leave although the member cannot be removed. */
  force: boolean;
  dryRun: boolean;
}

/** Removes the node's member, running or not, if it has one. */
export async function removeNodeMember(
  store: NodeStore,
  cluster: Cluster,
  options: Reporting & { dryRun: boolean } & Pick<RemovalOptions, "allowFailingClients" | "noForceFlag">,
): Promise<void> {
  const [state, data, remembered] = [await store.readState(), await store.dataOwner(), await store.readMembers()];
  const ownId = ownMemberId({ state, data, remembered, name: (await store.readStatus())?.name, clusterId: cluster.id });
  if (ownId === undefined) return;
  const { members } = await cluster.open();
  const member = members.find(({ id }) => id === ownId);
  if (!member) return;
  refuseLastVoter(member, members);
  options.log.info(cluster.describe());
  await removeMember(new Operation(cluster, options, options.dryRun), member, {
    command: "node leave",
    live: data !== undefined,
    liveRemedy: "another machine may be running in this node's place",
    force: false,
    noForceFlag: options.noForceFlag,
    allowFailingClients: options.allowFailingClients,
  });
}

export async function leaveCluster(
  store: NodeStore,
  options: LeaveOptions,
): Promise<{ changed: boolean; aside?: string }> {
  const { log, env, signal } = options;
  const [state, seen, service] = await Promise.all([store.readState(), observeNode(store), isService(store)]);
  if (!service) refuseOlderNode(seen);
  const left = state.phase.name === "left";
  const changed = !left || seen.node !== "absent" || service || await store.hasData();
  using cluster = left ? undefined : await connectAsNode(store, options);
  const removal = { ...options, allowFailingClients: options.force || undefined };
  await (cluster && removeNodeMember(store, cluster, removal))?.catch((error) => {
    if (signal.aborted || !isKind(error, "refused", "unavailable", "read-only")) throw error;
    if (mayLeaveListed(state, options.force)) return log.warn(`the member stays in the list: ${messageOf(error)}`);
    throw new QuorateError(error.kind, `${messageOf(error)}; --force leaves all the same, and keeps the data aside`);
  });
  if (options.dryRun) return { changed };
  if (service) await stopService(env);
  using _node = await lockStoppedNode(store, signal);
  using writer = await StoreWriter.open(store, log);
  await writer.apply(transitions.leave);
  await stopLeftovers(store, log);
  const aside = await writer.setDataAside();
  if (service) await removeService(env);
  const name = seen.status?.name;
  if (cluster && name && cluster.id !== "0") {
    const forget = { then: [{ delete: { key: nodeEntryKey(name) } }] };
    await tidyUp((signal) => cluster.call((client) => txn(client, forget, { signal }), { signal }));
  }
  return { changed, aside };
}

async function lockStoppedNode(store: NodeStore, signal: AbortSignal): Promise<Disposable> {
  for (;;) {
    await sendRequest(store, { verb: "stop" }, signal).catch(() => signal.throwIfAborted());
    const lock = await store.tryLockNode();
    if (lock) return lock;
  }
}
