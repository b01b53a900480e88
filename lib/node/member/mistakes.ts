// Slips in a node's flags that the start rule cannot see.
import { orUndefined, QuorateError } from "../../core/errors.ts";
import { memberLabel } from "../../core/member.ts";
import { readWalOwner } from "../../etcd/wal.ts";
import { nodeAddresses } from "../../net/own-address.ts";
import { sleep } from "../../sys/time.ts";
import type { NodeFolder } from "../state/folder.ts";
import { MEMORY_FORMAT } from "../state/records.ts";
import { ETCD_PEER_PORT, type NodeSettings } from "../state/settings.ts";

// Members dial one that is down ten times a second.
const LISTEN_MS = 700;

/** etcd lets a member that has data take any name. */
export async function refuseTakenName(folder: NodeFolder, name: string): Promise<void> {
  const [owner, memory] = [await readWalOwner(folder.walDir), await folder.read("memory.json", MEMORY_FORMAT)];
  if (!memory?.members.some((member) => member.id === owner?.memberId && member.name !== name)) return;
  const other = memory.members.find((member) => member.name === name);
  if (other) throw new QuorateError("refused", `that name belongs to ${memberLabel(other)}; give another --name`);
}

/** A wiped member whose `--peers` were forgotten looks like a lone node, but its cluster keeps dialling it. */
export async function refuseIfDialled(folder: NodeFolder, { saved, bindIp, role }: NodeSettings): Promise<void> {
  const given = (flag: string): boolean => saved.some((word) => word.startsWith(`${flag}=`));
  if (role !== "etcd" || given("--peers") || await folder.has("settings.json")) return;
  using listening = new DisposableStack();
  const callers = (given("--address") ? [bindIp] : nodeAddresses()).flatMap((hostname) => {
    const listener = listening.use(orUndefined(() => Deno.listen({ hostname, port: ETCD_PEER_PORT })));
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
