import type { Endpoint } from "../../core/endpoint.ts";
import type { EtcdClient } from "../../etcd/client.ts";
import type { KnownHost } from "../../net/known-host.ts";
import type { Subject } from "../failover/detector.ts";
import { Distance } from "../failover/distance.ts";
import { type Client, Handshakes } from "../failover/handshakes.ts";
import { Standing } from "../failover/standing.ts";
import {
  type AddressEvent,
  type AddressTrust,
  nextAddressState,
  type OurCluster,
  type Refusal,
  UNKNOWN_ADDRESS,
} from "../identity/address.ts";
import type { Link, LinkOwner } from "../relay/link.ts";
import type { HandshakeEnd } from "../relay/tls-records.ts";

export interface BackendEvents {
  /** A client has begun to wait for an answer. */
  waiting(now: number): void;
  handshakeEnded(backend: Backend, end: HandshakeEnd, client: Client): void;
}

/** One address, and the clients that went to it. */
export class Backend implements Subject, LinkOwner {
  readonly standing = new Standing();
  readonly handshakes = new Handshakes();
  readonly distance = new Distance();
  readonly links = new Set<Link>();
  /** Dials in progress. Each is aborted when the backend is cut. */
  readonly dials = new Map<AbortController, { startedAt: number; giveUpAt: number }>();
  /** The first member that was seen to advertise it. */
  advertiserId?: string;
  name = "";
  advertised = false;
  drained = false;
  /** When it last stopped being drained. */
  returnedAt = -Infinity;
  leads = false;
  /** A dial has just hung, although the probe's old connection may work. New clients try the others first. */
  shunnedUntil = 0;
  waitingSince: number | undefined;
  heardAt = -Infinity;
  #known = UNKNOWN_ADDRESS;

  constructor(
    readonly endpoint: Endpoint,
    readonly host: KnownHost,
    /** Dials only when used, so a proxy that never speaks etcd never connects with it. */
    readonly client: EtcdClient,
    readonly events: BackendEvents,
  ) {
    host.onMoved = () => client.reset();
  }

  get busy(): boolean {
    return this.links.size > 0 || this.dials.size > 0;
  }

  get routable(): boolean {
    return (this.trust === "named" || this.trust === "vetted") && !this.standing.excluded;
  }

  get trust(): AddressTrust {
    return this.#known.trust;
  }

  /** The member that answers there; before it has, the one that advertises it. */
  get memberId(): string | undefined {
    return this.#known.memberId ?? this.advertiserId;
  }

  /** The only way in which what we know of the address changes. */
  tell(event: AddressEvent, ours: OurCluster = { members: [] }): Refusal | undefined {
    const { state, refusal } = nextAddressState(this.#known, event, ours);
    this.#known = state;
    return refusal;
  }

  asked(now: number): void {
    // A wait that has already brought a probe forward must not hide the next one.
    if (this.waitingSince !== undefined && this.waitingSince > this.standing.probeSentAt) return;
    this.waitingSince = now;
    this.events.waiting(now);
  }

  answered(now: number): void {
    this.heardAt = now;
    this.waitingSince = undefined;
  }

  handshakeEnded(end: HandshakeEnd, client: Client): void {
    this.events.handshakeEnded(this, end, client);
  }

  closed(link: Link): void {
    this.links.delete(link);
  }
}
