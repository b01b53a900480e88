import { type Address, ETCD_CLIENT_PORT, formatAddress } from "../../core/endpoint.ts";
import { QuorateError, systemReason } from "../../core/errors.ts";
import { listenOn } from "../../proxy/listen.ts";
import { ETCD_PEER_PORT, type NodeSettings } from "../settings/settings.ts";

/** A port in use shows now, and not when the cluster has formed. */
export async function requireFreePorts({ role, bindIp: hostname, supervisorPort, proxy }: NodeSettings): Promise<void> {
  const ports = {
    etcd: [ETCD_CLIENT_PORT, ETCD_PEER_PORT, supervisorPort],
    kine: [ETCD_CLIENT_PORT, supervisorPort],
    proxy: [],
  };
  for (const port of ports[role]) {
    const address: Address = { transport: "tcp", hostname, port };
    try {
      Deno.listen(address).close();
    } catch (cause) {
      const remedy = !(cause instanceof Deno.errors.AddrInUse)
        ? "--address must be one of this machine's"
        : port === supervisorPort
        ? "stop what uses it, or give each node another --supervisor-port"
        : 'if that is the etcd package\'s own service, and holds nothing that you need, run "systemctl disable --now etcd"';
      throw new QuorateError("usage", `cannot listen on ${formatAddress(address)}: ${systemReason(cause)}; ${remedy}`);
    }
  }
  for (const address of proxy.listen) if (address.transport === "tcp") (await listenOn(address)).close();
}
