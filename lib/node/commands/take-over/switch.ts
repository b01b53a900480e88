// Changes who runs etcd, in either direction. Each stage is written down first, and can be done again from its start.
import { join } from "node:path";
import { NotYet } from "../../../cluster/cluster.ts";
import { readStoredReservation, releaseReservation } from "../../../coordination/reservation.ts";
import { DeadlinePassed, messageOf, QuorateError } from "../../../core/errors.ts";
import { memberLabel } from "../../../core/member.ts";
import { quote } from "../../../core/text.ts";
import { formatDuration } from "../../../core/units.ts";
import { txn } from "../../../etcd/kv.ts";
import { findLocalEtcds } from "../../../etcd/local-etcds.ts";
import { retry } from "../../../sys/retry.ts";
import { type Scope, scope, tidyUp } from "../../../sys/time.ts";
import { lookChecked } from "../../peers/survey.ts";
import { connectAsNode } from "../../pki/access.ts";
import { stopLeftovers } from "../../process/child.ts";
import { endOwnTurn } from "../../roles/etcd/turn.ts";
import { mustRunTool, runTool, startService, stopService, unitProperty } from "../../service/systemctl.ts";
import { installService, isService, removeService } from "../../service/systemd.ts";
import { NODE_UNIT, PROXY_UNIT } from "../../service/unit.ts";
import { AUTHORITY_KEY, nodeEntryKey, readNodeEntries } from "../../state/entries.ts";
import { NodeStore } from "../../state/store.ts";
import { StoreWriter } from "../../state/writer.ts";
import { awaitServing, type Watching } from "../waiting.ts";
import { forgetTakeOver, readTakeOver, type TakeOverRecord, writeTakeOver } from "./record.ts";
import { unitOfProcess } from "./running-etcd.ts";
import {
  blockUnit,
  dismissGuard,
  removeCarriedLines,
  syncEnabledUnits,
  unblockUnit,
  writeCarriedLines,
} from "./units.ts";

/** The reason that its reservation gives. */
export const HAND_BACK = "node hand-back";
const POLL_MS = 250;
const TIDY_UP_MS = 15_000;

/** For the holder of the lock. It does nothing where no work was left half done. */
export async function finishInterrupted(watching: Watching): Promise<boolean> {
  const record = await readTakeOver();
  if (record?.stage === "node") await tidyUp((signal) => endUnusedTurn(record, { ...watching, signal }), TIDY_UP_MS);
  if (!record || record.stage === "node") return await dismissGuard(watching.env).then(() => false);
  watching.log.info("finishing what an earlier command has left half done");
  await carryOut(record, watching);
  return true;
}

/** That of a hand-back which was killed before it had begun. */
async function endUnusedTurn({ service }: TakeOverRecord, watching: Watching): Promise<void> {
  const [store, { signal }] = [new NodeStore(service.nodeDir), watching];
  using cluster = await connectAsNode(store, watching);
  const reservation = await cluster!.call((client) => readStoredReservation(client, { signal }));
  const own = reservation?.reason === HAND_BACK && reservation.memberId === (await store.dataOwner())?.memberId;
  if (own) await releaseReservation(cluster!, reservation, signal);
}

/** If the member does not serve, it goes back and throws. If the signal aborts, the guard goes on. */
export async function carryOut(record: TakeOverRecord, watching: Watching): Promise<void> {
  const { signal, log } = watching;
  if (record.stage === "old-unit") return await clearNodeAway(record, watching);
  const toNode = record.stage === "to-node";
  const [runner, other] = toNode ? ["the node", record.unit] : [record.unit, "the node"];
  try {
    await (toNode ? startNode : startOldUnit)(record, watching);
  } catch (error) {
    if (signal.aborted) {
      log.warn('this goes on by itself; see "journalctl -u quorate-take-over", or run the command again');
      throw error;
    }
    const failure = `the member did not serve under ${runner}: ${messageOf(error)}`;
    if (record.failure) {
      throw new QuorateError("failed", `${record.failure}; and then ${failure}; mend that, and run this again`);
    }
    log.error(`${failure}; going back to ${other}`);
    return await carryOut(
      await writeTakeOver({ ...record, stage: toNode ? "to-old-unit" : "to-node", failure }),
      watching,
    );
  }
  await syncEnabledUnits();
  const done = await writeTakeOver({ ...record, stage: toNode ? "node" : "old-unit", failure: undefined });
  await (toNode ? dismissGuard(watching.env) : clearNodeAway(done, watching));
  if (record.failure) throw new QuorateError("failed", `${record.failure}; ${runner} runs it again`);
}

function within({ patienceMs }: TakeOverRecord, signal: AbortSignal): Scope {
  return scope(signal, patienceMs, () => new DeadlinePassed(`it took more than ${formatDuration(patienceMs)}`));
}

async function startNode(record: TakeOverRecord, watching: Watching): Promise<void> {
  const { unit, service, unitLines } = record;
  const { env, log } = watching;
  const store = new NodeStore(service.nodeDir);
  log.info(`disabling ${unit}`);
  await blockUnit(unit, env);
  // On the way back from a hand-back the service is there, with whatever `node up` has changed since.
  if (record.failure) await mustRunTool(["systemctl", "enable", "--quiet", NODE_UNIT], env);
  else await writeCarriedLines(unitLines).then(() => installService(store, service, env, false));
  log.info(`stopping ${unit}`);
  if (await unitProperty(unit, "ActiveState", env) !== "inactive") {
    await mustRunTool(["systemctl", "stop", "--", unit], env);
  }
  const sinceMs = Date.now();
  log.info(`starting ${NODE_UNIT}`);
  await startService(env);
  using limit = within(record, watching.signal);
  await awaitServing(store, { sinceMs }, { ...watching, signal: limit.signal });
}

async function startOldUnit(record: TakeOverRecord, watching: Watching): Promise<void> {
  const { unit, service, wasEnabled } = record;
  const { env, log } = watching;
  const store = new NodeStore(service.nodeDir);
  if (await isService(store)) {
    log.info(`stopping ${NODE_UNIT}`);
    await runTool(["systemctl", "disable", "--quiet", NODE_UNIT], env);
    await stopService(env);
  }
  await stopLeftovers(store, log);
  log.info(`starting ${unit}`);
  await unblockUnit(unit, wasEnabled, env);
  await mustRunTool(["systemctl", "start", "--no-block", "--", unit], env);
  await restoreProxy(record, env);
  using limit = within(record, watching.signal);
  await awaitMember(store, record, { ...watching, signal: limit.signal });
}

async function restoreProxy({ hadProxy }: TakeOverRecord, env: Watching["env"]): Promise<void> {
  if (hadProxy) await runTool(["systemctl", "enable", "--quiet", "--now", "--no-block", PROXY_UNIT], env);
}

/** Where other voters are away too, it is enough that it answers. */
async function awaitMember(store: NodeStore, record: TakeOverRecord, watching: Watching): Promise<void> {
  const id = (await store.dataOwner())?.memberId;
  using cluster = await connectAsNode(store, watching);
  await retry(async () => {
    const { view, localView, trouble, silence } = await lookChecked(cluster!);
    await refuseOtherData(store, record);
    const members = (view ?? localView)?.members ?? [];
    const own = members.find((member) => member.id === id);
    if (own?.up || (!view && own?.client && members.some(({ client, learner }) => !client && !learner))) return;
    throw new NotYet("failed", own ? `${memberLabel(own)}: ${own.problem}` : trouble ?? silence ?? "it is not listed");
  }, { signal: watching.signal, when: (error) => error instanceof NotYet, capMs: POLL_MS });
}

/** A unit whose settings are gone founds an empty cluster, which may well have the same IDs. */
async function refuseOtherData(store: NodeStore, { unit, log }: TakeOverRecord): Promise<void> {
  for (const { pid, dataDir, walDir = join(dataDir, "member/wal") } of await findLocalEtcds()) {
    if (await unitOfProcess(pid) !== unit) continue;
    const [data, wal, ownData, ownWal] = await Promise.all(
      [dataDir, walDir, store.pathOf("data"), log].map((path) =>
        Deno.stat(path).then(({ dev, ino }) => `${dev} ${ino}`, () => "")
      ),
    );
    // A log's folder that only a configuration file names cannot be seen from outside.
    if (data === ownData && (wal === ownWal || wal === "")) continue;
    throw new QuorateError("failed", `it has started etcd on other data, in ${quote(dataDir)}`);
  }
}

/** The old unit runs etcd. */
async function clearNodeAway(record: TakeOverRecord, watching: Watching): Promise<void> {
  const { env, log } = watching;
  const store = new NodeStore(record.service.nodeDir);
  if (await store.exists()) {
    const clear = (signal: AbortSignal): Promise<void> =>
      clearKeys(store, { ...watching, signal }).catch((error) => {
        const remedy = 'if "quorate maintenance list" shows a reservation for this member, end it';
        log.warn(`the node's keys stay in etcd (${messageOf(error)}); ${remedy}`);
      });
    await tidyUp(clear, TIDY_UP_MS);
  }
  await removeCarriedLines();
  if (await isService(store)) await removeService(env);
  if (await Deno.stat(store.path).catch(() => undefined)) {
    using writer = await StoreWriter.open(store, log);
    await writer.forgetNode();
  }
  await forgetTakeOver();
  await dismissGuard(env);
}

/** Gives the turn back. The last node takes the sealed CA along, so that any token can take the cluster over anew. */
async function clearKeys(store: NodeStore, watching: Watching): Promise<void> {
  const { signal } = watching;
  using cluster = await connectAsNode(store, watching);
  const id = (await store.dataOwner())?.memberId;
  const member = (await cluster?.open())?.members.find((each) => each.id === id);
  if (!cluster || !member) return;
  await cluster.call(async (client) => {
    await txn(client, { then: [{ delete: { key: nodeEntryKey(member.name) } }] }, { signal });
    const others = await readNodeEntries(client, cluster.view, signal);
    if (others.length === 0) await txn(client, { then: [{ delete: { key: AUTHORITY_KEY } }] }, { signal });
  });
  await endOwnTurn(cluster, member, signal);
}
