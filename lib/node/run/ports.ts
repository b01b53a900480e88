import { type Address, formatAddress } from "../../core/endpoint.ts";
import { QuorateError, systemReason } from "../../core/errors.ts";
import { listenOn } from "../../proxy/listen.ts";
import { endpointOn } from "../settings/addresses.ts";
import type { NodeSettings } from "../settings/settings.ts";

const OTHER_ETCD =
  'if that is an etcd with your data, run "quorate node take-over"; if it is the etcd package\'s own ' +
  'service, and holds nothing that you need, run "systemctl disable --now etcd"';

/** A port in use shows now, and not when the cluster has formed. `replaced` are the services that will be stopped. */
export async function requireFreePorts(
  settings: NodeSettings,
  replaced: { etcd?: boolean; proxy?: boolean } = {},
): Promise<void> {
  const { role, bindIp, supervisorPort, proxy } = settings;
  const ofEtcd = [...settings.clientListens, ...role === "etcd" ? [endpointOn(bindIp, settings.peerPort)] : []];
  if (role !== "proxy") {
    for (const { address } of replaced.etcd ? [] : ofEtcd) requireFree(address, OTHER_ETCD);
    const supervisor: Address = { transport: "tcp", hostname: bindIp, port: supervisorPort };
    requireFree(supervisor, "stop what uses it, or give each node another --supervisor-port");
  }
  for (const address of replaced.proxy ? [] : proxy.listen) {
    if (address.transport === "tcp") (await listenOn(address)).close();
  }
}

function requireFree(address: Address, ifInUse: string): void {
  try {
    if (address.transport === "tcp") Deno.listen(address).close();
  } catch (cause) {
    const remedy = cause instanceof Deno.errors.AddrInUse
      ? ifInUse
      : "--address must be one of this machine's, unless --bind-address is";
    throw new QuorateError("usage", `cannot listen on ${formatAddress(address)}: ${systemReason(cause)}; ${remedy}`);
  }
}
