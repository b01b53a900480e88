// Finds a port that a firewall blocks, on machines that answer on another one.
import { messageOf } from "../../core/errors.ts";
import { directRoute } from "../../net/route.ts";
import { scope } from "../../sys/time.ts";

const DIAL_MS = 2000;

/** A refusal is what an etcd that is not running gives too, so it counts only where etcd is known to be `running`. */
export async function describeBlockedPort(
  hosts: string[],
  { port, running }: { port: number; running: boolean },
  signal: AbortSignal,
): Promise<string | undefined> {
  using wait = scope(signal, DIAL_MS);
  const blocked = await Promise.all(
    hosts.map((hostname) =>
      directRoute.stream({ transport: "tcp", hostname, port }, wait.signal).then(
        (connection) => (connection.close(), []),
        (error) => !running && /refused/i.test(messageOf(error)) ? [] : [hostname],
      )
    ),
  );
  signal.throwIfAborted();
  if (blocked.flat().length === 0) return undefined;
  return `it cannot connect to port ${port} of ${blocked.flat().join(", ")}; open that in the firewall`;
}
