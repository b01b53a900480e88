// The flags that the proxy shares with a managed node.
import { type Address, parseEndpoint, type UnixAddress } from "../../../core/endpoint.ts";
import { QuorateError } from "../../../core/errors.ts";
import { quote } from "../../../core/text.ts";
import { DEFAULT_SETTINGS } from "../../../proxy/failover/detector.ts";
import { BALANCES } from "../../../proxy/failover/routing.ts";
import { findGroup } from "../../../sys/accounts.ts";
import { choice, count, duration, parsed, repeated, text, withDefault } from "../../flags.ts";

function parseListen(value: string): Address {
  const { address, tls } = parseEndpoint(value.replace(/^tcp:\/\//, "").replace(/^:(?=\d+$)/, "0.0.0.0:"), {
    anyPort: true,
    port: -1,
  });
  if (tls) throw new QuorateError("usage", `${quote(value)}: the proxy never terminates TLS, so leave out the scheme`);
  if (address.transport === "tcp" && address.port < 0) throw new QuorateError("usage", `${quote(value)} has no port`);
  return address;
}

function parsePlainListen(value: string): UnixAddress {
  const address = /^unix:/i.test(value.trim()) ? parseListen(value) : undefined;
  if (address?.transport === "unix") return address;
  throw new QuorateError(
    "usage",
    `${
      quote(value)
    }: every client there acts as the proxy's etcd user, so it must be a socket, as in unix:///run/quorate/etcd.sock`,
  );
}

export const servingFlags = {
  listen: repeated(
    withDefault(parsed("ADDR", "where clients connect: host:port or unix://PATH", parseListen), "127.0.0.1:23790"),
  ),
  plainListen: repeated(
    parsed(
      "unix://PATH",
      "also take clients in plain text there, and add TLS with the proxy's certificate",
      parsePlainListen,
    ),
  ),
  plainGroup: text("GROUP", "let this group use the sockets of --plain-listen (default: only the proxy's user)"),
  balance: withDefault(
    choice(
      BALANCES,
      "where new connections go: to the nearest member, to one until it fails, or to the one with the fewest",
    ),
    "nearest",
  ),
  probeInterval: withDefault(
    duration("how often a member that carries connections is probed", 10),
    `${DEFAULT_SETTINGS.probeIntervalMs}ms`,
  ),
  failoverAfter: withDefault(
    duration("the least silence that costs a member its connections", 30),
    `${DEFAULT_SETTINGS.failoverAfterMs}ms`,
  ),
  maxConnections: count("refuse clients past this many (default: from the descriptor limit)", 1),
  stopTimeout: withDefault(duration("how long SIGTERM lets calls end"), "1s"),
  adminListen: parsed("ADDR", "serve /metrics, /healthz, /readyz and /status there", parseListen),
};

export async function plainGroupId(
  { plainGroup, plainListen }: { plainGroup?: string; plainListen: UnixAddress[] },
  env: Record<string, string>,
): Promise<number | undefined> {
  if (plainGroup === undefined) return undefined;
  if (plainListen.length === 0) throw new QuorateError("usage", "--plain-group needs --plain-listen");
  const gid = await findGroup(plainGroup.trim(), env);
  if (gid !== undefined) return gid;
  throw new QuorateError("usage", `--plain-group: ${quote(plainGroup)} is not a group of this node`);
}
