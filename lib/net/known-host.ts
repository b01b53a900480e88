import { lookup } from "node:dns/promises";
import type { Socket } from "node:net";
import { type Address, isIp } from "../core/endpoint.ts";
import { type ByteStream, directRoute, type Route } from "./route.ts";

const LOOK_UP_EVERY_MS = 2000;
// A dial that we give up sooner says nothing about the host.
const HUNG_MS = 2000;

/**
 * The route to one address. Once its name has led somewhere, every dial goes there, and the name is looked up only in
 * the background. So a slow name server delays nobody, and clients reach the very host that the probe has vetted.
 */
export class KnownHost implements Route {
  /** Called when dials have begun to go to another host. */
  onMoved?: () => void;
  /** What the name means. The first is in use. */
  #ips: string[] = [];
  #nextLookUpAt = 0;
  readonly #name?: string;

  constructor(address: Address, readonly route: Route) {
    if (address.transport === "tcp" && !isIp(address.hostname) && !route.tunnels(address)) {
      this.#name = address.hostname;
    }
  }

  tunnels(address: Address): boolean {
    return this.route.tunnels(address);
  }

  stream(address: Address, signal: AbortSignal): Promise<ByteStream> {
    if (!this.#name) return this.route.stream(address, signal);
    const ipOf = (stream: ByteStream): string => (stream as Deno.TcpConn).remoteAddr.hostname;
    return this.#dial(address, signal, (to) => directRoute.stream(to, signal), ipOf);
  }

  socket(address: Address, signal: AbortSignal): Promise<Socket> {
    if (!this.#name) return this.route.socket(address, signal);
    return this.#dial(address, signal, (to) => directRoute.socket(to, signal), (socket) => socket.remoteAddress);
  }

  /** The address with its name replaced, where that is known. */
  resolved(address: Address): Address {
    return address.transport === "tcp" && this.#ips.length > 0 ? { ...address, hostname: this.#ips[0] } : address;
  }

  /** Looks the name up again, if that is due. While that fails, the host that works is the best there is. */
  async refresh(): Promise<void> {
    if (!this.#name || this.#ips.length === 0 || performance.now() < this.#nextLookUpAt) return;
    this.#nextLookUpAt = Infinity;
    const found = (await lookup(this.#name, { all: true }).catch(() => [])).map(({ address }) => address);
    this.#nextLookUpAt = performance.now() + LOOK_UP_EVERY_MS;
    const [inUse] = this.#ips;
    if (found.length > 0) this.#use(found.includes(inUse) ? [...new Set([inUse, ...found])] : found);
  }

  async #dial<T>(
    address: Address,
    signal: AbortSignal,
    open: (to: Address) => Promise<T>,
    ipOf: (to: T) => string | undefined,
  ): Promise<T> {
    const [ip] = this.#ips;
    const startedAt = performance.now();
    try {
      const opened = await open(this.resolved(address));
      if (this.#ips.length === 0) this.#ips = [ipOf(opened) ?? []].flat();
      return opened;
    } catch (error) {
      const ourDoing = signal.aborted
        ? performance.now() - startedAt < HUNG_MS
        : /^E[MN]FILE$/.test((error as { code?: string }).code ?? "");
      if (!ourDoing && ip !== undefined && ip === this.#ips[0]) this.#use([...this.#ips.slice(1), ip]);
      throw error;
    }
  }

  #use(ips: string[]): void {
    const moved = ips[0] !== this.#ips[0];
    this.#ips = ips;
    if (moved) this.onMoved?.();
  }
}
