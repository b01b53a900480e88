import { hostname } from "node:os";
import { PROXIES_PREFIX, PROXY_FORMAT, type ProxyRecord } from "../../coordination/records.ts";
import { formatTime } from "../../core/units.ts";
import type { EtcdClient } from "../../etcd/client.ts";
import { etcdSaid } from "../../etcd/errors.ts";
import { followKeys, txn } from "../../etcd/kv.ts";
import { Lease } from "../../etcd/lease.ts";
import { type Scope, scope } from "../../sys/time.ts";

const LEASE_SECONDS = 10;
const RENEW_EVERY_MS = 3000;
const REVOKE_MS = 300;

/** One proxy's key in the registry. It is written only when it changes, so an idle fleet does not raise the revision. */
export class ProxyRegistration {
  readonly #key = PROXIES_PREFIX + crypto.randomUUID();
  #record: ProxyRecord;
  #written?: ProxyRecord;
  #client?: EtcdClient;
  readonly #lease = new Lease(LEASE_SECONDS, (call) => call(this.#client!));
  #pause?: Scope;

  constructor(listens: string[]) {
    const since = formatTime(Date.now());
    this.#record = { host: hostname(), pid: Deno.pid, listens, since, drainAck: 0, remaining: 0, holdAck: 0 };
  }

  acknowledge(change: Partial<Omit<ProxyRecord, "host" | "pid" | "listens" | "since">>): void {
    this.#record = { ...this.#record, ...change };
    this.#pause?.abort();
  }

  /** Keeps the key alive and true through this member. It ends only by throwing. */
  async keep(client: EtcdClient, signal: AbortSignal): Promise<never> {
    this.#client = client;
    for (;;) {
      while (this.#written !== this.#record) await this.#write(client, this.#record, signal);
      using pause = this.#pause = scope(signal);
      await this.#lease.keep(RENEW_EVERY_MS, pause.signal).then(() => this.#written = undefined, (error) => {
        if (signal.aborted || !pause.signal.aborted) throw error;
      });
    }
  }

  /** Has the key written again if somebody deletes it, which leaves its lease alive. It ends only by throwing. */
  async follow(client: EtcdClient, signal: AbortSignal): Promise<void> {
    for await (const [kv] of followKeys(client, { key: this.#key }, signal)) {
      if (!kv && this.#lease.id !== undefined) this.acknowledge({});
    }
  }

  async #write(client: EtcdClient, record: ProxyRecord, signal: AbortSignal): Promise<void> {
    const known = this.#lease.id;
    const put = {
      key: this.#key,
      value: PROXY_FORMAT.encode(record),
      lease: known ?? await this.#lease.grant(client, signal),
    };
    try {
      await txn(client, { then: [{ put }] }, { signal });
      this.#written = record;
    } catch (error) {
      if (!etcdSaid(error, "lease not found")) throw error;
      this.#lease.id = this.#written = undefined;
      if (!known) throw error;
    }
  }

  /** Leaves the registry, if that can be done quickly. Otherwise the lease runs out. */
  async withdraw(): Promise<void> {
    await this.#lease.revoke(REVOKE_MS);
  }
}
