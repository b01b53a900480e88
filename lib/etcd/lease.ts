import { sleep, tidyUp } from "../sys/time.ts";
import { type CallOptions, type EtcdClient, SHORT_CALL_MS } from "./client.ts";
import { EtcdError, etcdSaid } from "./errors.ts";

/** Runs a call on whichever member its owner has at hand. */
export type OnMember = <T>(call: (client: EtcdClient) => Promise<T>, signal: AbortSignal) => Promise<T>;

/** A lease of ours, from its grant to its end. */
export class Lease {
  /** Decimal. Absent before the grant, and once the lease is known to be gone. */
  id?: string;

  constructor(readonly seconds: number, readonly onMember: OnMember) {}

  async grant(client: EtcdClient, signal: AbortSignal): Promise<string> {
    return this.id = (await client.rpc({ signal }).lease.leaseGrant({ TTL: this.seconds })).ID;
  }

  /** Renews it now and at intervals. Returns when it has expired, and its keys are gone. */
  async keep(everyMs: number, signal: AbortSignal): Promise<void> {
    while (await this.onMember((client) => this.#renew(client, signal), signal)) await sleep(everyMs, signal);
    this.id = undefined;
  }

  /** Deletes its keys too. False if that could not be done in time, and the lease is left to run out. */
  async revoke(limitMs?: number): Promise<boolean> {
    const { id } = this;
    this.id = undefined;
    const revoke = (signal: AbortSignal): Promise<unknown> =>
      this.onMember((client) => client.rpc({ signal }).lease.leaseRevoke({ ID: id! }), signal).catch((error) => {
        if (!etcdSaid(error, "lease not found")) throw error;
      });
    return id === undefined || await tidyUp(revoke, limitMs);
  }

  async #renew(client: EtcdClient, signal: AbortSignal): Promise<boolean> {
    let alive: boolean | undefined;
    const call = { signal, timeoutMs: SHORT_CALL_MS, requireLeader: true };
    for await (const reply of client.stream<{ TTL: string }>("Lease", "LeaseKeepAlive", { ID: this.id }, call)) {
      alive = Number(reply.TTL) > 0;
    }
    if (alive === undefined) throw new EtcdError("unavailable", client.endpoint, "lost", "the reply was empty");
    return alive;
  }
}

/** The TTL that a lease was granted, in seconds. Nothing, if it has ended. */
export async function grantedTtl(client: EtcdClient, id: string, signal: AbortSignal): Promise<number | undefined> {
  return Number((await client.rpc({ signal }).lease.leaseTimeToLive({ ID: id })).grantedTTL) || undefined;
}

export async function listLeaseIds(client: EtcdClient, options: CallOptions): Promise<string[]> {
  return (await client.rpc(options).lease.leaseLeases()).leases.map(({ ID }) => ID);
}
