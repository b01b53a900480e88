// What a node does around its etcd, on schedules.
import { messageOf } from "../core/errors.ts";
import { knownFaults } from "../core/etcd-version.ts";
import { defragMembers } from "../maintenance/defrag.ts";
import { releaseMemory } from "../sys/garbage.ts";
import { rateLimited } from "../sys/log.ts";
import { rest } from "../sys/time.ts";
import { nodeOperation, type Session } from "./session.ts";

const RELEASE_EVERY_MS = 30_000;
const DEFRAG_PERCENT = 50;
const DEFRAG_PATIENCE_MS = 300_000;
const RENEW_CHECKS = { perLifetime: 30, atLeastEveryMs: 60_000 };

/** Each node defragments its own member, and the reservation makes them take turns. */
export async function keepDefragmented({ node }: Session, signal: AbortSignal): Promise<void> {
  const { name, defrag: { everyMs, wastedBytes } } = node.settings;
  const sparingly = rateLimited(node.log, 1, 24 * everyMs);
  while (everyMs > 0 && await rest(everyMs, signal)) {
    if (node.state !== "serving") continue;
    try {
      using cluster = node.connect(signal);
      const operation = await nodeOperation(node, cluster, undefined, signal);
      const own = cluster.view.members.filter((member) => member.name === name && member.status);
      const faults = own.length > 0 && knownFaults(own[0].status!.version, "defrag");
      const thresholds = { percent: DEFRAG_PERCENT, bytes: wastedBytes };
      if (faults) sparingly.warn(`this member is not defragmented unattended, since ${faults.message}`);
      else await defragMembers(operation, own, { thresholds, force: false, patienceMs: DEFRAG_PATIENCE_MS });
    } catch (error) {
      if (!signal.aborted) node.log.warn(`this round of defragmentation failed: ${messageOf(error)}`);
    }
  }
}

export async function keepCertificates({ node }: Session, signal: AbortSignal): Promise<void> {
  const everyMs = Math.min(RENEW_CHECKS.atLeastEveryMs, node.settings.certLifetimeMs / RENEW_CHECKS.perLifetime);
  while (await rest(everyMs, signal)) {
    await node.renewCertificates().catch((error) =>
      node.log.error(`cannot renew the certificates: ${messageOf(error)}`)
    );
  }
}

export async function keepSmall(_: Session, signal: AbortSignal): Promise<void> {
  while (await rest(RELEASE_EVERY_MS, signal)) releaseMemory();
}
