import { type Address, formatAddress, type UnixAddress } from "../core/endpoint.ts";
import { QuorateError, systemReason } from "../core/errors.ts";
import type { Access } from "../discovery/access.ts";
import { resolvesToOwnAddress } from "../net/own-address.ts";
import type { Logger } from "../sys/log.ts";

// A failover brings every client back at once.
const BACKLOG = 4096;
const RESERVED_DESCRIPTORS = 128;

export async function listenOn(address: Address): Promise<Deno.Listener> {
  try {
    if (address.transport === "tcp") return Deno.listen({ ...address, tcpBacklog: BACKLOG });
    await removeStaleSocket(address.path);
    return Deno.listen(address);
  } catch (cause) {
    throw listenError(cause, address, "--listen");
  }
}

/** Whoever can open this socket is the proxy's etcd user, so it is closed to others from the moment that it exists. */
export async function listenPlain(address: UnixAddress, gid: number | undefined): Promise<Deno.Listener> {
  await removeStaleSocket(address.path);
  const umask = Deno.umask(0o177);
  let listener: Deno.Listener;
  try {
    listener = Deno.listen(address);
  } catch (cause) {
    throw listenError(cause, address, "--plain-listen");
  } finally {
    Deno.umask(umask);
  }
  if (gid === undefined) return listener;
  try {
    await Deno.chown(address.path, null, gid);
    await Deno.chmod(address.path, 0o660);
    return listener;
  } catch (cause) {
    listener.close();
    const message = `cannot give ${formatAddress(address)} to the group ${gid}: ${systemReason(cause)}; the proxy's ` +
      `user must be in that group, so for the service run "systemctl edit quorate" and add under [Service] ` +
      `the line SupplementaryGroups=${gid}`;
    throw new QuorateError("denied", message, { cause });
  }
}

export function listenError(cause: unknown, address: Address, flag: string): QuorateError {
  const remedy = cause instanceof Deno.errors.AddrInUse
    ? `stop what uses it, or choose another ${flag}`
    : cause instanceof Deno.errors.AddrNotAvailable
    ? `${flag} must be one of this node's addresses`
    : `check ${flag}`;
  return new QuorateError("usage", `cannot listen on ${formatAddress(address)}: ${systemReason(cause)}; ${remedy}`, {
    cause,
  });
}

/** A killed proxy leaves its socket behind. Any other file, or a socket in use, stays. */
export async function removeStaleSocket(path: string): Promise<void> {
  if (!(await Deno.lstat(path).catch(() => undefined))?.isSocket) return;
  try {
    (await Deno.connect({ transport: "unix", path })).close();
  } catch (error) {
    if (error instanceof Deno.errors.ConnectionRefused) await Deno.remove(path);
  }
}

export function boundAddress({ addr }: { addr: Deno.Addr }): Address {
  const { hostname, port, path } = addr as { hostname?: string; port?: number; path?: string };
  return path === undefined ? { transport: "tcp", hostname: hostname!, port: port! } : { transport: "unix", path };
}

/** Each client takes two descriptors; some are kept for probes, files and the admin port. */
export async function connectionCapacity(): Promise<number> {
  const limits = await Deno.readTextFile("/proc/self/limits").catch(() => "");
  const descriptors = Number(/^Max open files\s+(\d+)/m.exec(limits)?.[1] ?? 1024);
  return Math.max(1, Math.floor((descriptors - Math.min(RESERVED_DESCRIPTORS, descriptors / 2)) / 2));
}

export async function refuseOwnEndpoints({ endpoints }: Access, listens: Address[]): Promise<void> {
  for (const { url, address } of endpoints) {
    if (!await resolvesToOwnAddress(address, listens)) continue;
    throw new QuorateError(
      "usage",
      `the endpoint ${url} is this proxy's own address; give a member's address, or another --listen`,
    );
  }
}

export async function connectionLimit(wanted: number | undefined, log: Logger): Promise<number> {
  const capacity = await connectionCapacity();
  if (wanted !== undefined && wanted > capacity) {
    log.warn("the descriptor limit allows fewer clients than --max-connections; raise it (ulimit -n)", {
      limit: capacity,
    });
  }
  return Math.min(wanted ?? capacity, capacity);
}
