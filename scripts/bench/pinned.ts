// Clients that are known to have reached one given member through a balancer.
import { setTimeout as delay } from "node:timers/promises";
import type { Cluster } from "../../tests/rig/cluster.ts";
import { EtcdClient } from "../../tests/rig/client.ts";
import type { Member } from "../../tests/rig/member.ts";
import type { RunningProxy } from "../../tests/rig/proxy.ts";
import { type QuietConnection, quietWatch } from "../../tests/rig/quiet.ts";
import { until } from "../../tests/rig/wait.ts";
import { Writer } from "../../tests/rig/writers.ts";
import type { Balancer } from "./rivals.ts";

export const PROTOCOLS = ["HTTP", "gRPC"] as const;
export type Protocol = typeof PROTOCOLS[number];

class HttpClient {
  readonly #client = Deno.createHttpClient({});
  readonly #closed = new AbortController();

  constructor(readonly url: string) {}

  async #post(path: string, body: object, timeoutMs: number): Promise<{ header: { member_id: string } }> {
    const signal = AbortSignal.any([this.#closed.signal, AbortSignal.timeout(timeoutMs)]);
    const request = { method: "POST", body: JSON.stringify(body), client: this.#client, signal };
    const response = await fetch(this.url + path, request);
    if (!response.ok) throw new Error(await response.text());
    return await response.json();
  }

  async memberId(): Promise<string> {
    return BigInt((await this.#post("/v3/maintenance/status", {}, 5000)).header.member_id).toString(16);
  }

  put(key: string, value: string, timeoutMs: number): Promise<unknown> {
    return this.#post("/v3/kv/put", { key: btoa(key), value: btoa(value) }, timeoutMs);
  }

  close(): void {
    this.#closed.abort();
    this.#client.close();
  }
}

/** The member that quorate gives its new clients. */
export function memberInUse(cluster: Cluster, proxy: RunningProxy): Promise<Member> {
  return until("quorate to use a member, with all three healthy", async () => {
    const { members } = await proxy.status<{ members: { state: string }[] }>();
    using client = new EtcdClient(proxy.url, cluster.tls);
    const id = await client.memberId();
    return members.filter(({ state }) => state === "healthy").length === cluster.members.length &&
      cluster.members.find((member) => member.id === id);
  });
}

/** Connects again and again until the balancer's turn falls on `member`, then writes on that connection. */
export function pinnedWriter(balancer: Balancer, member: Member, protocol: Protocol): Promise<Writer> {
  return until(`${balancer.name} to choose ${member.name}`, async () => {
    const client = protocol === "HTTP" ? new HttpClient(balancer.url) : new EtcdClient(balancer.url);
    if (await client.memberId().catch(() => undefined) === member.id) return new Writer(client, {});
    client.close();
  }, { intervalMs: 1 });
}

export function pinnedClient(balancer: Balancer, member: Member): Promise<EtcdClient> {
  return until(`${balancer.name} to choose ${member.name}`, async () => {
    const client = new EtcdClient(balancer.url);
    if (await client.memberId().catch(() => undefined) === member.id) return client;
    client.close();
  }, { intervalMs: 1 });
}

export function pinnedWatch(balancer: Balancer, member: Member): Promise<QuietConnection> {
  return until(`${balancer.name} to choose ${member.name}`, async () => {
    const watch = await quietWatch(balancer.url);
    if (watch.memberId === member.id) return watch;
    watch[Symbol.dispose]();
  }, { intervalMs: 1 });
}

/** Lets the writers settle, and then some, so that a fault falls at any point of the health checks' cycles. */
export async function untilRandomPhase(writers: Writer[]): Promise<void> {
  await Promise.all(writers.map((writer) => writer.waitForWrites(50)));
  await delay(Math.random() * 500);
  // A writer that was cut may have left its member, and would show no stall.
  const [failure] = writers.flatMap(({ failures }) => failures);
  if (failure) throw new Error(`a write failed before any fault; is the machine busy? ${failure.error}`);
}

/** Waits until each writer is writing again, or for `limitMs`. Five writes, since one may have been on its way. */
export async function untilResumed(writers: Writer[], limitMs: number): Promise<void> {
  await Promise.allSettled(writers.map((writer) => writer.waitForWrites(5, limitMs)));
  await Promise.all(writers.map((writer) => writer.stop()));
}

/** When the longest stall since a fault ended; never, if the writer was stopped in it. */
export function resumedAt(writer: Writer, faultAt: number): number {
  const { to } = writer.longestGap(faultAt);
  return to > writer.acknowledged.at(-1)!.at ? Infinity : to;
}

export function stallMs(writer: Writer, faultAt: number): number {
  return resumedAt(writer, faultAt) - writer.longestGap(faultAt).from;
}
