// The harness's own view of the cluster, taken directly from the members and never through quorate.
import { readFileSync } from "node:fs";
import { sleepUnlessAborted } from "../../lib/sys/time.ts";
import { type Answer, EtcdClient } from "../../tests/rig/client.ts";
import type { TlsFiles } from "../../tests/rig/pki.ts";
import { until } from "../../tests/rig/wait.ts";
import type { History } from "./history.ts";

export interface Seat {
  id: string;
  readonly name: string;
  readonly peerUrl: string;
  readonly clientUrl: string;
  readonly running: boolean;
}

export interface Access<M> {
  tlsOf(member: M): TlsFiles | undefined;
}

interface MemberList extends Answer {
  members: { id: string; peerUrls: string[]; learner: boolean }[];
}

const ROUND_MS = 400;
const PATIENCE_MS = 1000;

export class Monitor<M extends Seat> implements AsyncDisposable {
  /** Every member that was ever prepared, listed or not. */
  readonly everyone: M[];
  voters: M[];
  learners: M[] = [];
  readonly #clients = new Map<M, { client: EtcdClient; certificates?: string }>();
  readonly #stopping = new AbortController();
  readonly #done: Promise<void>;
  #witness: M;

  constructor(
    members: M[],
    readonly access: Access<M>,
    readonly history: History,
    readonly now: () => number,
  ) {
    this.everyone = [...members];
    this.voters = [...members];
    this.#witness = members[0];
    this.#done = this.#watchOver();
  }

  isListed(member: M): boolean {
    return this.voters.includes(member) || this.learners.includes(member);
  }

  /** A client of the member that last answered first. */
  get client(): EtcdClient {
    return this.#clientOf(this.#witness);
  }

  async leader(): Promise<M | undefined> {
    const status = await Promise.try(() => this.client.status(PATIENCE_MS)).catch(() => {});
    return status ? this.voters.find(({ id }) => id === status.leaderId) : undefined;
  }

  /** Waits until `voters` and `learners` are no older than this call. */
  async refresh(): Promise<void> {
    const asked = this.now();
    const isFresh = (): boolean => (this.history.sightings.at(-1)?.start ?? -1) >= asked;
    await until("a member list from a quorum", isFresh, { timeoutMs: 90_000 });
  }

  /** A client reads its CAs only once, and a managed node changes them. */
  #clientOf(member: M): EtcdClient {
    const tls = this.access.tlsOf(member);
    const certificates = tls && readFileSync(tls.ca, "utf8") + readFileSync(tls.cert, "utf8");
    const known = this.#clients.get(member);
    if (known && known.certificates === certificates) return known.client;
    known?.client.close();
    const client = new EtcdClient(member.clientUrl, tls, { redialEveryMs: ROUND_MS });
    this.#clients.set(member, { client, certificates });
    return client;
  }

  async #watchOver(): Promise<void> {
    const rounds = new Set<Promise<void>>();
    do {
      // A silent member must not slow the pace, so rounds overlap.
      const round: Promise<void> = this.#round().finally(() => rounds.delete(round));
      rounds.add(round);
    } while (await sleepUnlessAborted(ROUND_MS, this.#stopping.signal));
    await Promise.all(rounds);
  }

  async #round(): Promise<void> {
    const start = this.now();
    const { voters, history } = this;
    let answers = 0;
    await Promise.allSettled(voters.map(async (member) => {
      const client = this.#clientOf(member);
      const { clusterId } = await client.ask("get", { key: "monitor" }, PATIENCE_MS);
      if (clusterId !== history.clusterId) return;
      const place = ++answers;
      if (place === Math.floor(voters.length / 2) + 1 && start >= (history.served.at(-1)?.start ?? 0)) {
        history.served.push({ start: Math.max(start, history.served.at(-1)?.end ?? 0), end: start + ROUND_MS });
      }
      if (place > 1) return;
      this.#witness = member;
      this.#accept(await client.ask<MemberList>("members", {}, PATIENCE_MS), start);
    }));
  }

  #accept({ clusterId, members }: MemberList, start: number): void {
    const { sightings } = this.history;
    if (clusterId !== this.history.clusterId || start < (sightings.at(-1)?.start ?? 0)) return;
    const those = (learner: boolean): M[] =>
      this.everyone.filter((member) => {
        const entry = members.find(({ peerUrls }) => peerUrls.includes(member.peerUrl));
        if (entry) member.id = entry.id;
        return entry?.learner === learner;
      });
    [this.voters, this.learners] = [those(false), those(true)];
    for (const [member, { client }] of this.#clients) {
      // A channel redials a removed member for ever.
      if (!this.isListed(member) && this.#clients.delete(member)) client.close();
    }
    const [voters, learners] = [this.voters, this.learners].map((group) => group.map(({ id }) => id));
    sightings.push({ start, end: this.now(), voters, learners });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#stopping.abort();
    await this.#done;
    for (const { client } of this.#clients.values()) client.close();
  }
}
