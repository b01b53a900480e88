// Connections that send nothing, and report whether something closed them.
import { reasonOf } from "../../scripts/tools/store.ts";
import { hostAndPort } from "./addresses.ts";
import { EtcdClient } from "./client.ts";
import type { TlsFiles } from "./pki.ts";

export interface QuietConnection extends Disposable {
  /** When and why the other side closed it; undefined while it is open. */
  readonly closed: { at: number; reason: string } | undefined;
}

/** An idle watch on a connection of its own. `memberId` tells which member it reached. */
export async function quietWatch(url: string, tls?: TlsFiles): Promise<QuietConnection & { memberId: string }> {
  const client = new EtcdClient(url, tls);
  try {
    const watch = await client.watch(`/quiet/${crypto.randomUUID()}`);
    return {
      memberId: await client.memberId(),
      get closed() {
        return watch.interrupted;
      },
      [Symbol.dispose]() {
        watch[Symbol.dispose]();
        client.close();
      },
    };
  } catch (error) {
    client.close();
    throw error;
  }
}

/** A bare TCP connection. */
export async function quietSocket(address: string): Promise<QuietConnection> {
  const { host, port } = hostAndPort(address);
  const socket = await Deno.connect({ hostname: host, port });
  let closed: QuietConnection["closed"];
  let disposed = false;
  const drain = async (): Promise<string> => {
    const buffer = new Uint8Array(1024);
    while (await socket.read(buffer) !== null);
    return "closed by the other side";
  };
  drain().catch(reasonOf).then((reason) => {
    if (!disposed) closed = { at: Date.now(), reason };
  });
  return {
    get closed() {
      return closed;
    },
    [Symbol.dispose]() {
      if (!disposed) socket.close();
      disposed = true;
    },
  };
}
