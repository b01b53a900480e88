// Konnectivity's real server, with one real agent.
import { tool } from "../../scripts/tools/tool.ts";
import { freePort } from "./addresses.ts";
import { createAuthority } from "./pki.ts";
import { type Child, spawn } from "./process.ts";
import { tempFolder } from "./temp.ts";

export const KONNECTIVITY_WAYS = ["gRPC on a socket", "CONNECT on a socket", "CONNECT over TLS"] as const;

export interface Konnectivity extends AsyncDisposable {
  socket: string;
  /** The same way in, as quorate's flags and as kube-apiserver's EgressSelectorConfiguration. */
  flags: string[];
  configFile: string;
  server: Child;
  agent: Child;
  /** How many connections the agent has open for the server's clients. */
  openTunnels(): Promise<number>;
}

export async function startKonnectivity(way: typeof KONNECTIVITY_WAYS[number]): Promise<Konnectivity> {
  await using starting = new AsyncDisposableStack();
  const folder = starting.use(tempFolder());
  const authority = await createAuthority(folder.path);
  const { ca, cert, key } = await authority.issue("konnectivity", { hosts: ["127.0.0.1"] });
  const [grpc, overTls] = [way.startsWith("gRPC"), way.endsWith("TLS")];
  const socket = folder.file("konnectivity.sock");
  const [port, agentPort, health, agentAdmin] = Array.from({ length: 4 }, () => freePort());
  const files = (side: string): string[] => [`--${side}-cert=${cert}`, `--${side}-key=${key}`];
  const server = starting.use(spawn(await tool("konnectivity-server"), [
    `--mode=${grpc ? "grpc" : "http-connect"}`,
    ...overTls
      ? [`--server-port=${port}`, ...files("server"), `--server-ca-cert=${ca}`]
      : ["--server-port=0", `--uds-name=${socket}`],
    ...["server", "agent", "admin", "health"].map((side) => `--${side}-bind-address=127.0.0.1`),
    ...[`--agent-port=${agentPort}`, `--health-port=${health}`, `--admin-port=${freePort()}`],
    ...[...files("cluster"), `--cluster-ca-cert=${ca}`],
  ]));
  const agent = starting.use(spawn(await tool("konnectivity-agent"), [
    ...["--proxy-server-host=127.0.0.1", `--proxy-server-port=${agentPort}`, "--sync-interval=100ms"],
    ...["--health-server-host=127.0.0.1", `--health-server-port=${freePort()}`, `--admin-server-port=${agentAdmin}`],
    ...[...files("agent"), `--ca-cert=${ca}`],
  ]));
  const get = async (at: number, path: string): Promise<string> =>
    (await fetch(`http://127.0.0.1:${at}${path}`)).text();
  await server.waitFor("an agent", async () => await get(health, "/readyz") === "ok");

  const url = overTls ? `https://127.0.0.1:${port}` : `${grpc ? "grpc+" : ""}unix://${socket}`;
  const transport = overTls
    ? `tcp:\n        url: ${url}\n        tlsConfig: { caBundle: ${ca}, clientCert: ${cert}, clientKey: ${key} }`
    : `uds:\n        udsName: ${socket}`;
  const configFile = folder.write(
    "egress.yaml",
    `apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- name: controlplane
  connection:
    proxyProtocol: Direct
- name: etcd
  connection:
    proxyProtocol: ${grpc ? "GRPC" : "HTTPConnect"}
    transport:
      ${transport}
`,
  );
  const started = starting.move();
  return {
    socket,
    flags: [
      "--egress-proxy",
      url,
      ...overTls ? ["--egress-cacert", ca, "--egress-cert", cert, "--egress-key", key] : [],
    ],
    configFile,
    server,
    agent,
    openTunnels: async () =>
      Number(/^\w+_open_endpoint_connections (\d+)/m.exec(await get(agentAdmin, "/metrics"))![1]),
    [Symbol.asyncDispose]: () => started.disposeAsync(),
  };
}
