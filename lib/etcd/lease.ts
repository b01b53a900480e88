import { type CallOptions, type EtcdClient, SHORT_CALL_MS } from "./client.ts";
import { EtcdError, etcdSaid } from "./errors.ts";

/** Gives the lease's decimal ID. */
export async function grantLease(client: EtcdClient, ttlSeconds: number, options: CallOptions): Promise<string> {
  return (await client.rpc(options).lease.leaseGrant({ TTL: ttlSeconds })).ID;
}

/** Renews the lease once. False means that it has expired, and its keys are gone. */
export async function renewLease(client: EtcdClient, id: string, options: CallOptions): Promise<boolean> {
  let alive: boolean | undefined;
  const call = { timeoutMs: SHORT_CALL_MS, ...options };
  for await (const reply of client.stream<{ TTL: string }>("Lease", "LeaseKeepAlive", { ID: id }, call)) {
    alive = Number(reply.TTL) > 0;
  }
  if (alive === undefined) throw new EtcdError("unavailable", client.endpoint, "lost", "the reply was empty");
  return alive;
}

/** Deletes the lease's keys too. A lease that is already gone is no error. */
export async function revokeLease(client: EtcdClient, id: string, options: CallOptions): Promise<void> {
  try {
    await client.rpc(options).lease.leaseRevoke({ ID: id });
  } catch (error) {
    if (!etcdSaid(error, "lease not found")) throw error;
  }
}
