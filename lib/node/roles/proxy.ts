// A node with no datastore of its own.
import { messageOf } from "../../core/errors.ts";
import { greetOthers, lookAtClusters } from "../peers/survey.ts";
import { stopLeftovers } from "../process/child.ts";
import { livingAuthorities, newerAuthority, syncAuthority } from "../rules/authority.ts";
import { retireActions } from "../rules/start-actions.ts";
import { knownAuthorities } from "../rules/start.ts";
import { transitions } from "../rules/state.ts";
import { performStart } from "./etcd/start.ts";
import { ROUND_MS, type Session, withTimeout } from "./session.ts";
import { carryOutRequest, concludeTrial } from "./trial.ts";
import { AuthorityKeeper, publishEntry } from "./upkeep.ts";

const STEP_MS = 60_000;

export async function runProxyRole(session: Session): Promise<void> {
  const { node, ending } = session;
  await stopLeftovers(node.store, node.log);
  let keeper: AuthorityKeeper | undefined;
  for (let pauseMs = 0; await node.sleepUnlessAsked(pauseMs, ending); pauseMs = ROUND_MS) {
    using limit = withTimeout(ending, STEP_MS);
    const { signal } = limit;
    try {
      if (await carryOutRequest(session, node.available ? "sound" : "down", ending)) continue;
      if (!keeper && await findOwnCluster(session, signal)) keeper = new AuthorityKeeper(node, node.connect(ending));
      if (!keeper) continue;
      await keepUp(session, keeper, signal);
      await session.serveClients();
      await concludeTrial(session);
      await session.announce(`as a proxy for cluster ${node.authority!.clusterId}`);
    } catch (error) {
      keeper?.cluster[Symbol.dispose]();
      keeper = undefined;
      await session.serveClients();
      if (!ending.aborted) await node.report("waiting", messageOf(error));
    }
  }
  keeper?.cluster[Symbol.dispose]();
}

/** It follows a successor only while its own cluster has no quorum. */
async function findOwnCluster({ node }: Session, signal: AbortSignal): Promise<boolean> {
  const { authority: own, state } = node;
  const others = await greetOthers(node, signal);
  const [ownLook] = await lookAtClusters(node, own ? [own] : [], signal);
  if (ownLook?.view) return true;
  const known = knownAuthorities({ state, authority: own, others });
  const candidates = !own || state.mayRejoin ? livingAuthorities(known) : [newerAuthority(own, known) ?? []].flat();
  const looks = await lookAtClusters(node, candidates.filter(({ opened }) => opened), signal);
  const found = looks.filter(({ view }) => view);
  if (found.length === 1) return await node.adopt(found[0].authority).then(() => true);
  const problems = [
    ...[ownLook, ...looks].flatMap((look) => look?.trouble ?? look?.silence ?? []),
    ...others.filter(({ said }) => !said).map(({ address, problem }) => `${address}: ${problem}`),
  ];
  const why = found.length > 1
    ? "two clusters answer among --peers"
    : ["for a cluster with quorum", ...problems].join("; ");
  await node.report("waiting", why);
  return false;
}

async function keepUp({ node }: Session, keeper: AuthorityKeeper, signal: AbortSignal): Promise<void> {
  const { cluster } = keeper;
  const view = await cluster.open({ signal, listOnly: true });
  await node.rememberMembers(view.kine ? [] : view.members);
  await node.writer.apply(transitions.dropPermits);
  if (view.kine) return;
  for (const action of syncAuthority(node.authority!, (await keeper.read(signal)).authority, false)) {
    await keeper.perform(action, signal);
  }
  if (await node.store.hasData()) {
    const owner = await node.store.dataOwner();
    await performStart(node, retireActions(view.members.find(({ id }) => id === owner?.memberId)), signal);
  }
  // A node that has left would keep a change of the CA waiting. Under NOSPACE the entry cannot be written.
  if (node.state.phase.name === "left") return;
  await publishEntry(node, cluster, {}, signal).catch((error) => node.log.debug(messageOf(error)));
}
