import { Buffer } from "node:buffer";
import type { IWatchResponse } from "etcd3/lib/rpc.js";
import { isAtLeast, seriesOf } from "../core/etcd-version.ts";
import { hexId } from "../core/member.ts";
import { type CallOptions, type EtcdClient, SHORT_CALL_MS } from "./client.ts";
import { wantsCredentials } from "./errors.ts";
import { type Header, toHeader } from "./wire/header.ts";

export const DEFAULT_QUOTA_BYTES = 2 * 1024 ** 3;

export interface Alarm {
  memberId: string;
  type: string;
}

export function alarmedIds(alarms: Alarm[], type: "NOSPACE" | "CORRUPT"): string[] {
  return alarms.filter((alarm) => alarm.type === type).map(({ memberId }) => memberId);
}

/** A member's own view of itself. It proves nothing about quorum. */
export interface Status {
  header: Header;
  version: string;
  dbSizeBytes: number;
  dbSizeInUseBytes: number;
  /** Reported from etcd 3.6, whose first releases send 0 for the default. */
  quotaBytes?: number;
  /** From 3.6 too: the series that its data is fit for, and the one that a downgrade leads to. */
  storageSeries?: string;
  downgradeTo?: string;
  leaderId?: string;
  raftIndex: number;
  raftTerm: number;
  raftAppliedIndex: number;
  learner: boolean;
  /** Those of the whole cluster: NOSPACE, CORRUPT. */
  alarms: Alarm[];
}

interface LaterFields {
  dbSizeQuota?: string;
  storageVersion?: string;
  downgradeInfo?: { enabled: boolean; targetVersion: string } | null;
}

export async function getStatus(client: EtcdClient, options: CallOptions): Promise<Status> {
  const reply = await client.rpc({ lazyLogin: true, ...options }).maintenance.status();
  const { dbSizeQuota, storageVersion, downgradeInfo } = reply as LaterFields;
  return {
    header: toHeader(reply.header),
    version: reply.version,
    dbSizeBytes: Number(reply.dbSize),
    dbSizeInUseBytes: Number(reply.dbSizeInUse),
    quotaBytes: Number(dbSizeQuota) ||
      (isAtLeast(reply.version, "3.6") ? DEFAULT_QUOTA_BYTES : undefined),
    storageSeries: storageVersion ? seriesOf(storageVersion) : undefined,
    downgradeTo: downgradeInfo?.enabled ? seriesOf(downgradeInfo.targetVersion) : undefined,
    leaderId: reply.leader === "0" ? undefined : hexId(reply.leader),
    raftIndex: Number(reply.raftIndex),
    raftTerm: Number(reply.raftTerm),
    raftAppliedIndex: Number(reply.raftAppliedIndex),
    learner: reply.isLearner,
    alarms: reply.errors.flatMap((text) => {
      const type = /alarm:\s*(\w+)/.exec(text)?.[1];
      return type ? [{ memberId: hexId(/memberID:\s*(\d+)/.exec(text)?.[1] ?? 0), type }] : [];
    }),
  };
}

/** The key that etcdctl reads for health too. It need not exist. */
export const HEALTH_KEY = "health";

/** Resolves if the member is up: it answered a linearizable read. There is no header if it wanted credentials. */
export async function readThroughQuorum(client: EtcdClient, options: CallOptions): Promise<Header | undefined> {
  try {
    const { kv } = client.rpc({ requireLeader: true, ...options });
    return toHeader((await kv.range({ key: Buffer.from(HEALTH_KEY) })).header);
  } catch (error) {
    if (wantsCredentials(error)) return undefined;
    throw error;
  }
}

/** Through a quorum. */
export async function currentRevision(client: EtcdClient, signal: AbortSignal): Promise<number> {
  const { kv } = client.rpc({ signal, requireLeader: true });
  return toHeader((await kv.range({ key: Buffer.from(HEALTH_KEY), count_only: true })).header).revision;
}

export type Sizes = Pick<Status, "dbSizeBytes" | "dbSizeInUseBytes">;

/** What a defragmentation would give back. */
export function wastedBytes({ dbSizeBytes, dbSizeInUseBytes }: Sizes): number {
  return Math.max(0, dbSizeBytes - dbSizeInUseBytes);
}

/** Who answers at this address. It needs neither quorum nor credentials: even a refused watch gets a header. */
export async function askIdentity(client: EtcdClient, options: CallOptions): Promise<Header | undefined> {
  const request = { create_request: { key: Buffer.from(HEALTH_KEY) } };
  const call = { timeoutMs: SHORT_CALL_MS, lazyLogin: true, ...options };
  for await (const reply of client.stream<IWatchResponse>("Watch", "Watch", request, call)) {
    return toHeader(reply.header);
  }
}
