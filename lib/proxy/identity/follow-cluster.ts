import { messageOf } from "../../core/errors.ts";
import { listMembers } from "../../etcd/membership.ts";
import { getStatus } from "../../etcd/status.ts";
import type { Logger } from "../../sys/log.ts";
import { sleepUnlessAborted } from "../../sys/time.ts";
import type { Monitor } from "../pool/monitor.ts";
import type { Pool } from "../pool/pool.ts";
import type { Roster } from "./roster.ts";
import { acceptList, currentList } from "./vetting.ts";

const SYNC_EVERY_MS = 2000;

export interface SyncOptions {
  pool: Pool;
  roster: Roster;
  monitor: Monitor;
  log: Logger;
  signal: AbortSignal;
  static: boolean;
}

/** Keeps the member list, and who leads, up to date. A failed or empty answer changes nothing. */
export async function followCluster(options: SyncOptions): Promise<void> {
  const { pool, roster, monitor, log, signal } = options;
  let leaderTerm: number | undefined;
  // The leader's name is wanted soon after the start.
  const pauseMs = (turn: number): number => leaderTerm === undefined && turn < 10 ? SYNC_EVERY_MS / 10 : SYNC_EVERY_MS;
  for (let turn = 0; await sleepUnlessAborted(pauseMs(turn), signal); turn++) {
    roster.reconcile();
    const answering = pool.answering();
    const backend = answering[turn % answering.length];
    if (!backend || roster.clusterId === "0") continue;
    try {
      let term = pool.detector.term;
      if (!options.static) {
        // The cheap, local list usually shows that nothing has changed.
        const local = await listMembers(backend.client, { signal });
        term ??= local.header.raftTerm;
        const list = roster.matches(local.members) ? undefined : await currentList(backend.client, roster, signal);
        const objection = list && await acceptList(list, backend, options);
        if (objection) monitor.exclude(backend, "stranger", objection);
      }
      if (term !== leaderTerm) {
        const status = await getStatus(backend.client, { signal });
        roster.setLeader(status.leaderId);
        leaderTerm = status.raftTerm;
      }
    } catch (error) {
      log.debug("could not read the member list", { url: backend.endpoint.url, reason: messageOf(error) });
    }
  }
}
