import type { Cluster } from "../../cluster/cluster.ts";
import { Operation } from "../../coordination/operation.ts";
import { isKind, messageOf, QuorateError } from "../../core/errors.ts";
import { memberLabel } from "../../core/member.ts";
import { voterCount } from "../../core/quorum.ts";
import { readNodeStatus } from "../../discovery/presets/node.ts";
import { txn } from "../../etcd/kv.ts";
import { readWalOwner } from "../../etcd/wal.ts";
import { removeMember } from "../../members/remove.ts";
import type { Reporting } from "../../sys/log.ts";
import { sleep, tidyUp } from "../../sys/time.ts";
import { sendSignal, stopLeftovers } from "../child.ts";
import type { NodeFolder } from "../state/folder.ts";
import { connectAsNode } from "../state/local-node.ts";
import { MEMORY_FORMAT } from "../state/records.ts";
import { isService, removeService, stopService } from "./systemd.ts";
import { nodeEntryKey } from "../roles/upkeep.ts";

export interface LeaveOptions extends Reporting {
  env: Record<string, string>;
  /** Leave although the member cannot be removed. */
  force: boolean;
  dryRun: boolean;
}

/** Removes the node's member, running or not. Says whether there was one. */
export async function removeNodeMember(
  folder: NodeFolder,
  cluster: Cluster,
  options: Reporting & { dryRun: boolean },
): Promise<boolean> {
  const owner = await readWalOwner(folder.walDir);
  if (owner && owner.clusterId !== cluster.id) return false;
  // With its data gone, it is the one that had its name.
  const name = (await readNodeStatus(folder.path))?.name;
  const memory = await folder.read("memory.json", MEMORY_FORMAT);
  const known = memory?.members.find((member) => memory.been && member.name === name);
  const ownId = owner?.memberId ?? known?.id;
  if (ownId === undefined) return false;
  const { members } = await cluster.open();
  const member = members.find(({ id }) => id === ownId);
  if (!member) return false;
  if (!member.learner && voterCount(members) === 1) {
    throw new QuorateError("refused", `${memberLabel(member)} is the last voter, so the cluster would end with it`);
  }
  options.log.info(cluster.describe());
  const operation = new Operation(cluster, options, options.dryRun);
  await removeMember(operation, member, {
    command: "node leave",
    live: owner !== undefined,
    liveRemedy: "another machine may be running in this node's place",
    force: false,
  });
  return true;
}

export async function leaveCluster(
  folder: NodeFolder,
  options: LeaveOptions,
): Promise<{ changed: boolean; aside?: string }> {
  const { log, env, signal } = options;
  const [left, running, service] = await Promise.all([
    folder.ordered("left"),
    folder.isLocked("node"),
    isService(folder),
  ]);
  const changed = !left || running || service || await folder.hasData();
  using cluster = left ? undefined : await connectAsNode(folder, options);
  const learner = (await folder.read("memory.json", MEMORY_FORMAT))?.joining;
  await (cluster && removeNodeMember(folder, cluster, options))?.catch((error) => {
    if (signal.aborted || !isKind(error, "refused", "unavailable", "read-only")) throw error;
    if (options.force || learner) return log.warn(`the member stays in the list: ${messageOf(error)}`);
    throw new QuorateError(error.kind, `${messageOf(error)}; --force leaves all the same, and keeps the data aside`);
  });
  if (options.dryRun) return { changed };
  await folder.setOrder("left", true);
  const status = await readNodeStatus(folder.path);
  if (service) await stopService(env);
  using held = new DisposableStack();
  for (let told = service; !held.use(await folder.lock("node")); await sleep(0, signal)) {
    told ||= await tellToStop(folder);
  }
  await stopLeftovers(folder, log);
  const aside = await folder.setDataAside();
  if (service) await removeService(env);
  if (cluster && status && cluster.id !== "0") {
    const forget = { then: [{ delete: { key: nodeEntryKey(status.name) } }] };
    await tidyUp((signal) => cluster.call((client) => txn(client, forget, { signal }), { signal }));
  }
  return { changed, aside };
}

/** The ID in its status may be an earlier run's, or another namespace's. */
async function tellToStop(folder: NodeFolder): Promise<boolean> {
  const pid = (await readNodeStatus(folder.path))?.pid;
  const lock = await Deno.realPath(folder.at("node.lock"));
  const linkOf = ({ name }: Deno.DirEntry): Promise<string> => Deno.readLink(`/proc/${pid}/fd/${name}`).catch(() => "");
  const holds = (await Array.fromAsync(Deno.readDir(`/proc/${pid}/fd`), linkOf).catch((): string[] => [])).includes(
    lock,
  );
  if (holds) sendSignal(pid!, "SIGTERM");
  return holds;
}
