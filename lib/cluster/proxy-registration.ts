import { hostname } from "node:os";
import { formatTime } from "../core/units.ts";
import type { EtcdClient } from "../etcd/client.ts";
import { etcdSaid } from "../etcd/errors.ts";
import { txn } from "../etcd/kv.ts";
import { grantLease, renewLease, revokeLease } from "../etcd/lease.ts";
import { rest, type Scope, scope } from "../sys/time.ts";
import { encodeRecord, PROXIES_PREFIX, type ProxyRecord } from "./records.ts";

const LEASE_SECONDS = 10;
const RENEW_EVERY_MS = 3000;
const REVOKE_MS = 300;

/** One proxy's key in the registry. It is written only when it changes, so an idle fleet does not raise the revision. */
export class ProxyRegistration {
  readonly #key = PROXIES_PREFIX + crypto.randomUUID();
  #record: ProxyRecord;
  #written?: ProxyRecord;
  #lease?: string;
  #client?: EtcdClient;
  #pause?: Scope;

  constructor(listens: string[]) {
    const since = formatTime(Date.now());
    this.#record = { host: hostname(), pid: Deno.pid, listens, since, drainAck: 0, remaining: 0, holdAck: 0 };
  }

  acknowledge(change: Partial<Pick<ProxyRecord, "drainAck" | "remaining" | "holdAck">>): void {
    this.#record = { ...this.#record, ...change };
    this.#pause?.abort();
  }

  /** Keeps the key alive and true through this member. It ends only by throwing. */
  async keep(client: EtcdClient, signal: AbortSignal): Promise<never> {
    this.#client = client;
    for (;;) {
      const record = this.#record;
      if (this.#written !== record) await this.#write(client, record, signal);
      else if (await renewLease(client, this.#lease!, { signal, requireLeader: true })) {
        using pause = this.#pause = scope(signal);
        if (this.#record === record) await rest(RENEW_EVERY_MS, pause.signal);
        signal.throwIfAborted();
      } else this.#lease = this.#written = undefined;
    }
  }

  async #write(client: EtcdClient, record: ProxyRecord, signal: AbortSignal): Promise<void> {
    for (let tries = 0;; tries++) {
      const lease = this.#lease ??= await grantLease(client, LEASE_SECONDS, { signal });
      try {
        await txn(client, { then: [{ put: { key: this.#key, value: encodeRecord(record), lease } }] }, { signal });
        this.#written = record;
        return;
      } catch (error) {
        if (!etcdSaid(error, "lease not found") || tries > 0) throw error;
        this.#lease = this.#written = undefined;
      }
    }
  }

  /** Leaves the registry, if that can be done quickly. Otherwise the lease runs out. */
  async withdraw(): Promise<void> {
    if (!this.#client || this.#lease === undefined) return;
    using limit = scope(undefined, REVOKE_MS);
    await revokeLease(this.#client, this.#lease, { signal: limit.signal }).catch(() => {});
  }
}
