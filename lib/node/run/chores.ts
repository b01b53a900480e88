// What a node does for itself, on schedules.
import { messageOf } from "../../core/errors.ts";
import { nodeAddresses } from "../../net/own-address.ts";
import { releaseMemory } from "../../sys/garbage.ts";
import { sleepUnlessAborted } from "../../sys/time.ts";
import type { LocalNode } from "../local/local-node.ts";
import { takeOwnTurn } from "../roles/etcd/turn.ts";
import { ROUND_MS, withTimeout } from "../roles/session.ts";
import { locateNode } from "../settings/addresses.ts";

const RELEASE_EVERY_MS = 30_000;
const RESOLVE_EVERY_MS = 10_000;
const TURN_MS = 60_000;
const RENEW_CHECKS = { perLifetime: 30, ownMs: 60_000, givenMs: 10_000 };

/** The wall clock decides, so that a step of it in either direction is followed at once. */
export async function keepCertificates(node: LocalNode, signal: AbortSignal): Promise<void> {
  const { given, certLifetimeMs } = node.settings;
  const everyMs = Math.min(
    given ? RENEW_CHECKS.givenMs : RENEW_CHECKS.ownMs,
    certLifetimeMs / RENEW_CHECKS.perLifetime,
  );
  for (let checkedMs = Date.now(); await sleepUnlessAborted(Math.min(everyMs, ROUND_MS), signal);) {
    if (Math.abs(Date.now() - checkedMs) < everyMs) continue;
    checkedMs = Date.now();
    await node.renewCertificates();
  }
}

/** Calls `restart` once the node's name leads to another address of this machine. */
export async function followName(node: LocalNode, restart: () => void, signal: AbortSignal): Promise<void> {
  const { followsName, name, address, peers, bindIp } = node.settings;
  while (followsName && await sleepUnlessAborted(RESOLVE_EVERY_MS, signal)) {
    try {
      const now = await locateNode({ address, peers });
      if (now.ownIps.includes(bindIp)) continue;
      const member = node.view?.members.find((each) => each.name === name && each.up);
      if (member && nodeAddresses().includes(bindIp)) {
        using limit = withTimeout(signal, TURN_MS);
        await takeOwnTurn(
          node,
          member,
          { reason: "a new address", allowOutage: false, allowFailingClients: true },
          limit.signal,
        );
      }
      await node.writer.noteRepair(
        "address",
        `${address} has moved from ${bindIp} to ${now.bindIp}, and the node follows it`,
      );
      return restart();
    } catch (error) {
      node.log.debug(`the node stays at ${bindIp}: ${messageOf(error)}`);
    }
  }
}

export async function keepSmall(signal: AbortSignal): Promise<void> {
  while (await sleepUnlessAborted(RELEASE_EVERY_MS, signal)) releaseMemory();
}
