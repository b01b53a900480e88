// A slip in a node's flags that the start rule cannot see.
import { orUndefined, QuorateError } from "../../core/errors.ts";
import { nodeAddresses } from "../../net/own-address.ts";
import { sleep } from "../../sys/time.ts";
import type { NodeStore } from "../state/store.ts";
import type { NodeSettings } from "../settings/settings.ts";

// Members dial one that is down ten times a second.
const LISTEN_MS = 700;

/** A wiped member whose `--peers` were forgotten looks like a lone node, but its cluster keeps dialling it. */
export async function refuseIfDialled(
  store: NodeStore,
  { saved, bindIp, role, peerPort }: NodeSettings,
): Promise<void> {
  const given = (flag: string): boolean => saved.some((word) => word.startsWith(`${flag}=`));
  if (role !== "etcd" || given("--peers") || await store.exists()) return;
  using listening = new DisposableStack();
  const callers = (given("--address") ? [bindIp] : nodeAddresses()).flatMap((hostname) => {
    const listener = listening.use(orUndefined(() => Deno.listen({ hostname, port: peerPort.port })));
    return listener?.accept().then((call) => (call.close(), call), () => undefined) ?? [];
  });
  const call = await Promise.race([...callers, sleep(callers.length > 0 ? LISTEN_MS : 0)]);
  listening.dispose();
  await Promise.all(callers);
  if (!call) return;
  throw new QuorateError(
    "refused",
    `${call.remoteAddr.hostname} dials etcd's peer port at ${call.localAddr.hostname}, so this machine may be a member ` +
      "of a cluster already; give that cluster's --peers and --token-file, or for a lone node its own address as --peers",
  );
}
