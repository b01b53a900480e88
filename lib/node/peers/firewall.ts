// Finds a port that a firewall blocks, on machines that answer on another one.
import { tryParseEndpoint } from "../../core/endpoint.ts";
import { messageOf } from "../../core/errors.ts";
import { directRoute } from "../../net/route.ts";
import { scope } from "../../sys/time.ts";

const DIAL_MS = 2000;

/** A refusal is what an etcd that is not running gives too, so it counts only where etcd is known to be `running`. */
export async function describeBlockedPort(
  urls: string[],
  { running }: { running: boolean },
  signal: AbortSignal,
): Promise<string | undefined> {
  using wait = scope(signal, DIAL_MS);
  const addresses = urls.flatMap((url) => tryParseEndpoint(url)?.address ?? []).filter((at) => at.transport === "tcp");
  const blocked = await Promise.all(
    addresses.map((address) =>
      directRoute.stream(address, wait.signal).then(
        (connection) => (connection.close(), []),
        (error) => !running && /refused/i.test(messageOf(error)) ? [] : [address],
      )
    ),
  );
  signal.throwIfAborted();
  const places = [...Map.groupBy(blocked.flat(), ({ port }) => port)]
    .map(([port, all]) => `port ${port} of ${all.map(({ hostname }) => hostname).join(", ")}`);
  return places.length === 0 ? undefined : `it cannot connect to ${places.join(" and ")}; open that in the firewall`;
}
