// The harness's own view of the cluster, taken directly from the members and never through quorate.
import { Buffer } from "node:buffer";
import { rest } from "../../lib/sys/time.ts";
import type { Cluster } from "../../tests/support/cluster.ts";
import { EtcdClient } from "../../tests/support/grpc.ts";
import type { Member } from "../../tests/support/member.ts";
import { until } from "../../tests/support/wait.ts";
import type { History } from "./history.ts";

export interface Reply {
  header: { cluster_id: string; member_id: string; revision: string };
}

interface MemberList extends Reply {
  members: { ID: string; peerURLs: string[]; isLearner: boolean }[];
}

const ROUND_MS = 400;
const PATIENCE_MS = 1000;

/** The rig's clients redial twenty times a second. With TLS, a few of those keep the harness from doing much else. */
export const GENTLE_REDIAL = { "grpc.initial_reconnect_backoff_ms": 250, "grpc.max_reconnect_backoff_ms": 500 };

export function hexId(decimal: string): string {
  return BigInt(decimal).toString(16);
}

export class Monitor implements AsyncDisposable {
  /** Every member that was ever prepared, listed or not. */
  readonly everyone: Member[];
  voters: Member[];
  learners: Member[] = [];
  readonly #clients = new Map<Member, EtcdClient>();
  readonly #stopping = new AbortController();
  readonly #done: Promise<void>;
  #witness: Member;

  constructor(readonly cluster: Cluster, readonly history: History, readonly now: () => number) {
    this.everyone = [...cluster.members];
    this.voters = [...cluster.members];
    this.#witness = cluster.members[0];
    this.#done = this.#watchOver();
  }

  isListed(member: Member): boolean {
    return this.voters.includes(member) || this.learners.includes(member);
  }

  /** A client of the member that last answered first. */
  get client(): EtcdClient {
    return this.#clientOf(this.#witness);
  }

  async leader(): Promise<Member | undefined> {
    const status = await this.client.call<{ leader: string }>("Maintenance", "Status", {}, PATIENCE_MS).catch(() => {});
    return status ? this.voters.find(({ id }) => id === hexId(status.leader)) : undefined;
  }

  /** Waits until `voters` and `learners` are no older than this call. */
  async refresh(): Promise<void> {
    const asked = this.now();
    const isFresh = (): boolean => (this.history.sightings.at(-1)?.start ?? -1) >= asked;
    await until("a member list from a quorum", isFresh, { timeoutMs: 90_000 });
  }

  #clientOf(member: Member): EtcdClient {
    if (!this.#clients.has(member)) {
      this.#clients.set(member, new EtcdClient(member.clientUrl, this.cluster.tls, GENTLE_REDIAL));
    }
    return this.#clients.get(member)!;
  }

  async #watchOver(): Promise<void> {
    const rounds = new Set<Promise<void>>();
    do {
      // A silent member must not slow the pace, so rounds overlap.
      const round: Promise<void> = this.#round().finally(() => rounds.delete(round));
      rounds.add(round);
    } while (await rest(ROUND_MS, this.#stopping.signal));
    await Promise.all(rounds);
  }

  async #round(): Promise<void> {
    const start = this.now();
    const { voters, history } = this;
    let answers = 0;
    await Promise.allSettled(voters.map(async (member) => {
      const client = this.#clientOf(member);
      const { header } = await client.call<Reply>("KV", "Range", { key: Buffer.from("monitor") }, PATIENCE_MS);
      if (hexId(header.cluster_id) !== history.clusterId) return;
      const place = ++answers;
      if (place === Math.floor(voters.length / 2) + 1 && start >= (history.served.at(-1)?.start ?? 0)) {
        history.served.push({ start: Math.max(start, history.served.at(-1)?.end ?? 0), end: start + ROUND_MS });
      }
      if (place > 1) return;
      this.#witness = member;
      this.#accept(await client.call<MemberList>("Cluster", "MemberList", {}, PATIENCE_MS), start);
    }));
  }

  #accept({ header, members }: MemberList, start: number): void {
    const { sightings, clusterId } = this.history;
    if (hexId(header.cluster_id) !== clusterId || start < (sightings.at(-1)?.start ?? 0)) return;
    const those = (learner: boolean): Member[] =>
      this.everyone.filter((member) => {
        const entry = members.find(({ peerURLs }) => peerURLs.includes(member.peerUrl));
        if (entry) member.id = hexId(entry.ID);
        return entry?.isLearner === learner;
      });
    [this.voters, this.learners] = [those(false), those(true)];
    for (const [member, client] of this.#clients) {
      // A channel redials a removed member for ever.
      if (!this.isListed(member) && this.#clients.delete(member)) client.close();
    }
    const [voters, learners] = [this.voters, this.learners].map((group) => group.map(({ id }) => id));
    sightings.push({ start, end: this.now(), voters, learners });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#stopping.abort();
    await this.#done;
    for (const client of this.#clients.values()) client.close();
  }
}
