import { frame } from "../net/grpc-framing.ts";
import { destroySoon } from "../net/http2-session.ts";
import { scope, sleep } from "../sys/time.ts";
import type { EtcdClient } from "./client.ts";
import { type Connection, openConnection } from "./wire/handshake.ts";

const CONNECT_MS = 3000;
const POKE_EVERY_MS = 1000;
const REDIAL_EVERY_MS = 100;

/**
 * Tells a restart, however brief, from a pause. etcd's API names no process, but a connection lasts only as long as its
 * process does. This one has no time limit and no open stream, which would hold up etcd's orderly stop.
 */
export class RestartWitness implements Disposable {
  readonly #connection?: Connection;
  readonly #poking: ReturnType<typeof setInterval>;
  #ended: boolean;
  #poked = false;

  private constructor(readonly client: EtcdClient, connection: Connection | undefined) {
    this.#connection = connection;
    this.#ended = connection === undefined;
    // The runtime crashes if a session is destroyed inside its own GOAWAY event.
    const end = (): void => void setTimeout(() => this[Symbol.dispose]());
    connection?.session.on("goaway", end).on("close", end).on("error", end);
    this.#poking = setInterval(() => this.#poke(), POKE_EVERY_MS);
  }

  /** `client` dials the member itself. If the member is `down` and accepts no connection, its return is the restart. */
  static async attach(client: EtcdClient, down: boolean, signal: AbortSignal): Promise<RestartWitness> {
    if (!down) return new RestartWitness(client, await openConnection(client.endpoint, client.transport, signal));
    return new RestartWitness(client, await tryConnect(client, signal));
  }

  get stopped(): boolean {
    return this.#ended;
  }

  /** Resolves once the connection has ended and the same address accepts a new one. */
  async restarted(signal: AbortSignal): Promise<void> {
    for (;; await sleep(REDIAL_EVERY_MS, signal)) {
      const connection = this.#ended ? await tryConnect(this.client, signal) : undefined;
      if (connection) return destroySoon(connection.session, connection.socket);
    }
  }

  /** A machine that lost power has closed nothing, and says so only when it is next sent something. */
  #poke(): void {
    if (this.#ended || this.#poked || this.#connection!.session.destroyed) return;
    this.#poked = true;
    this.#connection!.session
      .request({ ":method": "POST", ":path": "/etcdserverpb.Cluster/MemberList", "content-type": "application/grpc" })
      .on("error", () => {}).on("close", () => this.#poked = false).resume().end(frame(new Uint8Array()));
  }

  [Symbol.dispose](): void {
    this.#ended = true;
    clearInterval(this.#poking);
    if (this.#connection) destroySoon(this.#connection.session, this.#connection.socket);
  }
}

async function tryConnect({ endpoint, transport }: EtcdClient, signal: AbortSignal): Promise<Connection | undefined> {
  using limit = scope(signal, CONNECT_MS);
  return await openConnection(endpoint, transport, limit.signal).catch(() => void signal.throwIfAborted());
}
