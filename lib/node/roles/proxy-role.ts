// A node with no datastore of its own.
import { messageOf, QuorateError } from "../../core/errors.ts";
import { readWalOwner } from "../../etcd/wal.ts";
import { removeOwnMember, setAside } from "../member/entry.ts";
import { livingAuthorities } from "../pki/authority.ts";
import { answerRequest, pendingRequest, restUnlessAsked } from "../state/requests.ts";
import { attempt, restartOnFlags, type Session } from "../session.ts";
import { findClusters, greetOthers, newerAuthority } from "../peers/survey.ts";
import { AuthorityKeeper, publishEntry, rememberMembers, ROUND_MS } from "./upkeep.ts";

const STEP_MS = 60_000;

/** For the roles whose restart costs no quorum. */
export async function obeyWithoutTurn(session: Session): Promise<void> {
  const { folder } = session.node;
  const request = await pendingRequest(folder);
  if (request?.flags) await restartOnFlags(session, request);
  else if (request) await answerRequest(folder, request.id, new QuorateError("refused", "this node runs no etcd"));
}

export async function runProxyRole(session: Session): Promise<void> {
  const { node } = session;
  let keeper: AuthorityKeeper | undefined;
  for (let pauseMs = 0; await restUnlessAsked(node.folder, pauseMs, session.signal); pauseMs = ROUND_MS) {
    using limit = attempt(session.signal, STEP_MS);
    const { signal } = limit;
    let problem: string | undefined;
    try {
      await obeyWithoutTurn(session);
      if (!keeper && await findOwnCluster(session, signal)) {
        keeper = new AuthorityKeeper(node, node.connect(session.signal));
      }
      if (keeper) await keepUp(session, keeper, signal);
    } catch (error) {
      problem = messageOf(error);
      keeper?.cluster[Symbol.dispose]();
      keeper = undefined;
    }
    if (session.signal.aborted) break;
    await session.serveClients();
    if (problem) await node.report("waiting", problem);
    else if (keeper) await node.report("serving", `as a proxy for cluster ${node.authority!.clusterId}`);
  }
  keeper?.cluster[Symbol.dispose]();
}

/** It follows a successor only while its own cluster has no quorum. */
async function findOwnCluster({ node }: Session, signal: AbortSignal): Promise<boolean> {
  const { others, authorities } = await greetOthers(node, signal);
  const own = node.authority;
  if (own && (await findClusters(node, [own], signal)).length > 0) return true;
  const fresh = !own || await node.folder.ordered("rejoin");
  const candidates = fresh ? livingAuthorities(authorities) : [newerAuthority(own, authorities) ?? []].flat();
  const found = await findClusters(node, candidates.filter(({ opened }) => opened), signal);
  if (found.length === 1) {
    await node.adopt(found[0].authority);
    return true;
  }
  const silent = others.filter(({ said }) => !said).map(({ address, problem }) => `; ${address}: ${problem}`).join("");
  await node.report(
    "waiting",
    found.length > 1 ? "two clusters answer among --peers" : `for a cluster with quorum${silent}`,
  );
  return false;
}

async function keepUp({ node }: Session, keeper: AuthorityKeeper, signal: AbortSignal): Promise<void> {
  const { cluster } = keeper;
  const view = await cluster.open({ signal, listOnly: true });
  await rememberMembers(node, view);
  await node.folder.setOrder("rejoin", false);
  if (view.kine) return;
  await keeper.sync(view, signal);
  if (await node.folder.hasData()) {
    const owner = await readWalOwner(node.folder.walDir);
    const old = view.members.find(({ id }) => id === owner?.memberId);
    if (old) await removeOwnMember(node, old, signal);
    await setAside(node);
  }
  // A node that has left would keep a change of the CA waiting. Under NOSPACE the entry cannot be written.
  if (await node.folder.ordered("left")) return;
  await publishEntry(node, cluster, { generation: node.authority!.generation }, signal)
    .catch((error) => node.log.debug(messageOf(error)));
}
