import type { Endpoint } from "../core/endpoint.ts";
import type { EtcdClient } from "../etcd/client.ts";
import type { Subject } from "./detector.ts";
import type { Link, LinkOwner } from "./link.ts";
import { Standing } from "./standing.ts";

/** One address, and the clients that went to it. */
export class Backend implements Subject, LinkOwner {
  readonly standing = new Standing();
  readonly links = new Set<Link>();
  /** Dials in progress. Each is aborted when the backend is cut. */
  readonly dials = new Map<AbortController, { startedAt: number; giveUpAt: number }>();
  /** The member that answers there; before it has, the one that advertises it. */
  memberId?: string;
  name = "";
  /** It has named our cluster since our connection to it last broke. */
  named = false;
  advertised = false;
  drained = false;
  leads = false;
  /** A dial has just hung, although the probe's old connection may work. New clients try the others first. */
  shunnedUntil = 0;
  waitingSince: number | undefined;
  heardAt = -Infinity;

  constructor(
    readonly endpoint: Endpoint,
    /** Dials only when used, so a proxy that never speaks etcd never connects with it. */
    readonly client: EtcdClient,
    readonly events: { waiting(now: number): void; linkClosed(): void },
  ) {}

  get busy(): boolean {
    return this.links.size > 0 || this.dials.size > 0;
  }

  get routable(): boolean {
    return this.named && !this.standing.excluded;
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

  closed(link: Link): void {
    this.links.delete(link);
    this.events.linkClosed();
  }
}
