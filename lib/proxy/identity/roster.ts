import { type Address, type Endpoint, tryParseEndpoint, uniqueEndpoints } from "../../core/endpoint.ts";
import { clientEndpoints, type Member, memberLabel } from "../../core/member.ts";
import { isOwnAddress } from "../../net/own-address.ts";
import type { Logger } from "../../sys/log.ts";
import type { Backend } from "../pool/backend.ts";
import type { Pool } from "../pool/pool.ts";
import type { AddressEvent } from "./address.ts";
import { freshState, type KnownMember, type ProxyState } from "./state.ts";

export interface RosterOptions {
  pool: Pool;
  log: Logger;
  listens: Address[];
  /** The configured endpoints. They are only more addresses to ask. */
  first: Endpoint[];
  state: ProxyState;
  /** What the operator should do if this cluster is the right one after all. */
  adoptAdvice(clusterId: string): string;
  /** Called after each new state, and after the pool's addresses have changed. */
  onChange(): void;
}

/** Which cluster the proxy serves and who is in it. It keeps the pool's addresses in line with that. */
export class Roster {
  /** From the latest answer of a vetted member. A restore may lower it. */
  revision: number;
  #state: ProxyState;
  #first: Endpoint[];
  #drainedId?: string;
  #leaderId?: string;

  constructor(readonly options: RosterOptions) {
    this.#state = options.state;
    this.revision = options.state.revision;
    this.#first = options.first;
    this.reconcile();
  }

  get state(): ProxyState {
    return this.#state;
  }

  get clusterId(): string | undefined {
    return this.#state.clusterId;
  }

  /** A new array after each change, so it also tells whether there was one. */
  get members(): KnownMember[] {
    return this.#state.members;
  }

  knows(memberId: string | undefined): boolean {
    return this.members.some(({ id }) => id === memberId);
  }

  matches(list: Member[]): boolean {
    return JSON.stringify(toKnown(list)) === JSON.stringify(this.members);
  }

  /** Judges what an address has said or done against our cluster. Gives the reason if it is refused. */
  judge(backend: Backend, event: AddressEvent): string | undefined {
    // The first cluster seen is ours.
    if (event.type === "introduced" && this.clusterId === undefined) {
      this.options.log.info("serving this cluster", { cluster: event.clusterId });
      this.#set({ ...this.#state, clusterId: event.clusterId });
    }
    const refusal = backend.tell(event, this.#state);
    if (event.type === "introduced") this.reconcile();
    if (!refusal?.adoptable) return refusal?.why;
    // This lets `adopt` know that our own cluster's ID needs adopting.
    if (refusal.adoptable === this.clusterId && !this.#state.doubted) this.#set({ ...this.#state, doubted: true });
    return `${refusal.why}; ${this.options.adoptAdvice(refusal.adoptable)}`;
  }

  adopt(clusterId: string): void {
    if (clusterId === this.clusterId && !this.#state.doubted) return;
    const { pool, log } = this.options;
    log.info("adopting a cluster", { cluster: clusterId, previous: this.clusterId });
    for (const backend of pool.backends) pool.remove(backend);
    this.revision = 0;
    this.#set(freshState(clusterId, this.#state));
  }

  recordRevision(): void {
    this.#state = { ...this.#state, revision: this.revision };
  }

  setMembers(list: Member[]): void {
    if (list.length === 0 || this.matches(list)) return;
    const members = toKnown(list);
    const { log } = this.options;
    for (const member of members) {
      if (!this.knows(member.id)) log.info("member is in the list", { member: memberLabel(member) });
    }
    for (const member of this.members.filter((old) => !members.some(({ id }) => id === old.id))) {
      const backends = this.options.pool.backends.filter((backend) => backend.memberId === member.id);
      const cut = backends.reduce((sum, backend) => sum + backend.links.size, 0);
      log.info("member was removed", { member: memberLabel(member), cut: cut || undefined });
      for (const backend of backends) this.options.pool.remove(backend);
    }
    this.#set({ ...freshState(this.clusterId), members, revision: this.revision });
  }

  setFirstEndpoints(first: Endpoint[]): void {
    this.#first = first;
    this.#set(this.#state);
  }

  setDrained(memberId: string | undefined): void {
    this.#drainedId = memberId;
    this.reconcile();
  }

  setLeader(memberId: string | undefined): void {
    this.#leaderId = memberId;
    this.reconcile();
  }

  reconcile(): void {
    const { pool, listens } = this.options;
    const advertised = this.members.flatMap((member) =>
      clientEndpoints(member).map((endpoint) => ({ endpoint, member }))
    );
    const others = this.#state.otherUrls.flatMap((url) => tryParseEndpoint(url) ?? []);
    const wanted = uniqueEndpoints([...this.#first, ...advertised.map(({ endpoint }) => endpoint), ...others])
      .filter(({ address }) => !isOwnAddress(address, listens));
    for (const backend of pool.backends) {
      if (wanted.some(({ url }) => url === backend.endpoint.url) || backend.busy) continue;
      // An address that works is not given up for advertised ones that do not.
      const replaced = pool.answering().some((other) => other.advertised && other.memberId === backend.memberId);
      if (replaced || !pool.answering().includes(backend) || !this.knows(backend.memberId)) pool.remove(backend);
    }
    for (const endpoint of wanted) {
      if (!pool.backends.some((backend) => backend.endpoint.url === endpoint.url)) pool.add(endpoint);
    }
    for (const backend of pool.backends) {
      const advertisers = advertised.filter(({ endpoint }) => endpoint.url === backend.endpoint.url).map(({ member }) =>
        member.id
      );
      backend.advertiserId ??= advertisers[0];
      backend.name = this.members.find(({ id }) => id === backend.memberId)?.name ?? "";
      backend.advertised = advertisers.includes(backend.memberId!);
      backend.drained = this.#drainedId !== undefined && backend.memberId === this.#drainedId;
      backend.leads = this.#leaderId !== undefined && backend.memberId === this.#leaderId;
    }
  }

  #set(state: ProxyState): void {
    this.#state = state;
    this.reconcile();
    this.options.onChange();
  }
}

function toKnown(list: Member[]): KnownMember[] {
  return list.map(({ id, name, clientUrls, learner }) => ({ id, name, clientUrls, learner })).sort((a, b) =>
    a.id < b.id ? -1 : 1
  );
}
