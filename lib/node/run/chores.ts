// What a node does around its etcd, on schedules.
import { messageOf } from "../../core/errors.ts";
import { knownFaults } from "../../core/etcd-version.ts";
import { defragMembers } from "../../maintenance/defrag.ts";
import { releaseMemory } from "../../sys/garbage.ts";
import { rateLimited } from "../../sys/log.ts";
import { sleepUnlessAborted } from "../../sys/time.ts";
import type { LocalNode } from "../local/local-node.ts";
import { nodeOperation } from "../roles/session.ts";

const RELEASE_EVERY_MS = 30_000;
const DEFRAG_PERCENT = 50;
const DEFRAG_PATIENCE_MS = 300_000;
const RENEW_CHECKS = { perLifetime: 30, atLeastEveryMs: 60_000 };

/** Each node defragments its own member, and the reservation makes them take turns. */
export async function keepDefragmented(node: LocalNode, signal: AbortSignal): Promise<void> {
  const { name, defrag: { everyMs, wastedBytes } } = node.settings;
  const sparingly = rateLimited(node.log, 1, 24 * everyMs);
  while (everyMs > 0 && await sleepUnlessAborted(everyMs, signal)) {
    if (!node.available) continue;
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

export async function keepCertificates(node: LocalNode, signal: AbortSignal): Promise<void> {
  const everyMs = Math.min(RENEW_CHECKS.atLeastEveryMs, node.settings.certLifetimeMs / RENEW_CHECKS.perLifetime);
  while (await sleepUnlessAborted(everyMs, signal)) await node.renewCertificates();
}

export async function keepSmall(signal: AbortSignal): Promise<void> {
  while (await sleepUnlessAborted(RELEASE_EVERY_MS, signal)) releaseMemory();
}
