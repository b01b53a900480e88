// A TCP service that is not etcd: it greets with its name, echoes, and says goodbye once the client has finished sending.
import { writeAll } from "../../lib/sys/files.ts";
import { until } from "./wait.ts";

export interface EchoServer extends Disposable {
  /** As `--endpoints` takes it. */
  endpoint: string;
  /** Bytes read from all clients so far. */
  readonly received: number;
  /** Returns once connections are refused. A closed listener's socket lasts a moment longer, and the kernel accepts. */
  stop(): Promise<void>;
}

export function startEcho(
  name: string,
  where: { hostname: string } | { path: string } = { hostname: "127.0.0.1" },
): EchoServer {
  const listener = "path" in where ? Deno.listen({ transport: "unix", ...where }) : Deno.listen({ ...where, port: 0 });
  const open = new Set<Deno.Conn>();
  let received = 0;
  const serve = async (connection: Deno.Conn): Promise<void> => {
    await writeAll(connection, new TextEncoder().encode(`${name}\n`));
    const buffer = new Uint8Array(65536);
    for (let length; (length = await connection.read(buffer)) !== null;) {
      received += length;
      await writeAll(connection, buffer.subarray(0, length));
    }
    await writeAll(connection, new TextEncoder().encode("bye\n"));
  };
  (async () => {
    for await (const connection of listener) {
      open.add(connection);
      serve(connection).catch(() => {}).then(() => open.delete(connection) && connection.close());
    }
  })();
  const host = "path" in where ? "" : where.hostname.includes(":") ? `[${where.hostname}]` : where.hostname;
  let closed = false;
  return {
    endpoint: "path" in where ? `unix://${where.path}` : `${host}:${(listener.addr as Deno.NetAddr).port}`,
    get received() {
      return received;
    },
    async stop() {
      const address = listener.addr as Deno.NetAddr;
      this[Symbol.dispose]();
      const refused = (error: unknown): boolean => error instanceof Deno.errors.ConnectionRefused;
      await until(
        `${name} to refuse`,
        () => Deno.connect(address as Deno.ConnectOptions).then((c) => void c.close(), refused),
      );
    },
    [Symbol.dispose]() {
      if (!closed) listener.close();
      closed = true;
      for (const connection of open) connection.close();
      open.clear();
    },
  };
}

/** The next piece of text, or null once the other side has closed or reset. */
export async function readText(connection: Deno.Conn): Promise<string | null> {
  const buffer = new Uint8Array(256);
  const length = await connection.read(buffer).catch(() => null);
  return length === null ? null : new TextDecoder().decode(buffer.subarray(0, length));
}
