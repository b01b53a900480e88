// quorate, a tuned HAProxy and `etcd gateway` behind one interface.
import { freePort, hostAndPort } from "../../tests/rig/addresses.ts";
import type { Cluster } from "../../tests/rig/cluster.ts";
import type { Member } from "../../tests/rig/member.ts";
import { readPems } from "../../tests/rig/pki.ts";
import { type Child, spawn } from "../../tests/rig/process.ts";
import { type RunningProxy, startProxy } from "../../tests/rig/proxy.ts";
import { type TempFolder, tempFolder } from "../../tests/rig/temp.ts";
import { defaultEtcd } from "../tools/etcd.ts";
import { tool } from "../tools/tool.ts";
import type { Figure } from "./figure.ts";

export const BALANCERS = ["quorate", "HAProxy", "etcd gateway"] as const;
export type BalancerName = typeof BALANCERS[number];

/** Long enough for any balancer to act on what it saw. */
export const AFTERMATH_MS = 1500;

/** A cluster, or the host:port of a plain TCP service, whose health is then checked by connecting. */
export type Backend = Cluster | string;

export interface BalancerOptions {
  /** Has HAProxy send every client to the first member that is up, as quorate does. By default it takes turns. */
  sticky?: boolean;
  /** HAProxy's limit. Default: 4000. */
  maxConnections?: number;
  /** The members that HAProxy is given. Default: all. */
  members?: Member[];
  /** Has quorate or HAProxy take plain text on a Unix socket, at `url`, and add TLS. */
  plain?: boolean;
}

export interface Balancer extends AsyncDisposable {
  name: BalancerName;
  /** host:port */
  address: string;
  url: string;
  child: Child;
  /** Only quorate has it. */
  proxy?: RunningProxy;
}

const SOCKET = "etcd.sock";

function haproxyConfig(address: string, backend: Backend, folder: TempFolder, options: BalancerOptions): string {
  const isEtcd = typeof backend !== "string";
  const checked = (member: Member): string => `${member.address} port ${hostAndPort(member.httpUrl).port}`;
  const servers = isEtcd ? (options.members ?? backend.members).map(checked) : [backend];
  let tls = "";
  if (isEtcd && backend.tls) {
    const { cert, key } = readPems(backend.tls);
    tls = ` check-ssl ca-file ${backend.tls.ca} crt ${folder.write("client.pem", cert + key, 0o600)}`;
    if (options.plain) tls += " ssl alpn h2 check-alpn http/1.1";
  }
  return [
    "global",
    `  maxconn ${options.maxConnections ?? 4000}`,
    "listen etcd",
    `  bind ${address}`,
    ...(options.plain ? [`  bind unix@${folder.file(SOCKET)}`] : []),
    "  mode tcp",
    `  balance ${options.sticky ? "first" : "roundrobin"}`,
    "  timeout connect 1s",
    "  timeout client 1h",
    "  timeout server 1h",
    "  option redispatch",
    ...(isEtcd ? ["  option httpchk GET /health?exclude=NOSPACE"] : []),
    `  default-server check inter 250ms fall 2 rise 2 on-marked-down shutdown-sessions${tls}`,
    ...servers.map((server, index) => `  server m${index + 1} ${server}`),
    "",
  ].join("\n");
}

async function startQuorate(backend: Backend, { plain }: BalancerOptions): Promise<Balancer> {
  const proxy = await startProxy(
    typeof backend === "string" ? ["--static", "--probe", "tcp", "--endpoints", backend] : backend,
    [],
    { plain },
  );
  const { address, child } = proxy;
  const url = plain ? proxy.plainUrl : proxy.url;
  return { name: "quorate", address, url, child, proxy, [Symbol.asyncDispose]: () => proxy[Symbol.asyncDispose]() };
}

/** Resolves once it accepts clients. quorate has its default flags. */
export async function startBalancer(
  name: BalancerName,
  backend: Backend,
  options: BalancerOptions = {},
): Promise<Balancer> {
  if (name === "quorate") return await startQuorate(backend, options);
  const cluster = typeof backend === "string" ? undefined : backend;
  const host = cluster?.freeAddress() ?? "127.0.0.1";
  const address = `${host}:${freePort(host)}`;
  await using stack = new AsyncDisposableStack();
  const folder = stack.use(tempFolder());
  const child = name === "HAProxy"
    ? spawn(await tool("haproxy"), ["-db", "-f", folder.write("cfg", haproxyConfig(address, backend, folder, options))])
    : spawn((cluster?.release ?? await defaultEtcd()).etcd, [
      "gateway",
      "start",
      `--listen-addr=${address}`,
      `--endpoints=${cluster?.members.map((member) => member.address).join(",") ?? backend}`,
    ]);
  stack.use(child);
  await child.waitFor(`${name} to listen`, async () => {
    (await Deno.connect({ hostname: host, port: hostAndPort(address).port })).close();
    return true;
  });
  const url = options.plain ? `unix://${folder.file(SOCKET)}` : `${cluster?.tls ? "https" : "http"}://${address}`;
  const running = stack.move();
  return { name, address, url, child, [Symbol.asyncDispose]: () => running.disposeAsync() };
}

/** All three, side by side, in the order of `BALANCERS`. */
export async function startBalancers(
  backend: Backend,
  options?: BalancerOptions,
): Promise<Balancer[] & AsyncDisposable> {
  await using stack = new AsyncDisposableStack();
  const balancers: Balancer[] = [];
  for (const name of BALANCERS) balancers.push(stack.use(await startBalancer(name, backend, options)));
  const running = stack.move();
  return Object.assign(balancers, { [Symbol.asyncDispose]: () => running.disposeAsync() });
}

/** A figure's cells, one for each balancer. */
export function sideBySide(cell: (name: BalancerName) => string): Pick<Figure, "quorate" | "peers"> {
  return { quorate: cell("quorate"), peers: Object.fromEntries(BALANCERS.slice(1).map((name) => [name, cell(name)])) };
}
