// The files of a k3s or RKE2 server. `dir` is the data folder, which holds `server`.
import { basename, join, resolve } from "node:path";
import { type Endpoint, parseEndpoint } from "../../core/endpoint.ts";
import { listAt, textAt } from "../../core/json.ts";
import { parseCertificates } from "../../net/pem.ts";
import { directRoute } from "../../net/route.ts";
import { readInputText } from "../../sys/files.ts";
import { abortable, scope } from "../../sys/time.ts";
import type { Access } from "../access.ts";
import { readDocument } from "../document.ts";
import { anyPresent, dialable, isPresent, type Layout, LOCAL_TLS_MEMBER, memberEndpoints } from "./layout.ts";

export type Rancher = "k3s" | "rke2";

export const SUPERVISOR_PORTS: Record<Rancher, number> = { k3s: 6443, rke2: 9345 };
const GREETING_MS = 1000;
const HTTP2_PREFACE = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HTTP2_SETTINGS_FRAME = 4;

/** An agent node has the data folder too, but none of these. */
export function hasRancherServer(dir: string): Promise<boolean> {
  return anyPresent(["tls", "db", "kine.sock"].map((path) => join(dir, "server", path)));
}

/** The two lay out `server` alike. Only RKE2 runs its control plane as static pods. */
export async function whichRancher(dir: string): Promise<Rancher> {
  const pods = ["etcd.yaml", "kube-apiserver.yaml"].map((name) => join(dir, "agent/pod-manifests", name));
  if (basename(dir) === "k3s") return "k3s";
  return basename(dir) === "rke2" || await anyPresent(pods) ? "rke2" : "k3s";
}

export async function rancherLayout(name: Rancher, dir: string, signal: AbortSignal): Promise<Layout> {
  const at = (path: string): string => resolve(dir, "server", path);
  const tls = { cacert: at("tls/etcd/server-ca.crt"), cert: at("tls/etcd/client.crt"), key: at("tls/etcd/client.key") };
  if (await isPresent(at("db/etcd/config"))) {
    const config = await readDocument(at("db/etcd/config"), "etcd's configuration");
    return { endpoints: memberEndpoints((setting) => textAt(config, setting)), tls };
  }
  const balancerFile = at(`etc/${name}-etcd-server-load-balancer.json`);
  const kine = await findKine(at, balancerFile, signal);
  if (kine) return { endpoints: [kine], tls: kine.tls || await isPresent(tls.cert) ? tls : {} };
  // On a server without etcd, the distribution's own load balancer has the local port, and remembers the members.
  const balancer = await readDocument(balancerFile, "its state").catch(() => {});
  const remembered = listAt(balancer, "ServerAddresses").flatMap((address) => dialable(textAt(address)));
  return { endpoints: [LOCAL_TLS_MEMBER, ...remembered, ...dialable(textAt(balancer, "ServerURL"))], tls };
}

/** A server on kine has a `db/etcd` too, with only a name file in it. */
async function findKine(
  at: (path: string) => string,
  balancerFile: string,
  signal: AbortSignal,
): Promise<Endpoint | undefined> {
  if (await isPresent(at("db/etcd/member")) || !await anyPresent([at("kine.sock"), at("db/state.db")])) return;
  const greeting = await greet(at("kine.sock"), signal);
  // A move from SQLite to etcd leaves the socket's file behind.
  if (greeting === "none" && !await isPresent(at("db/state.db")) && await isPresent(balancerFile)) return;
  return parseEndpoint(`${greeting === "tls" ? "unixs" : "unix"}://${at("kine.sock")}`);
}

/** No file says whether kine's socket uses TLS. A plain one answers HTTP/2's preface with its settings. */
async function greet(path: string, signal: AbortSignal): Promise<"plain" | "tls" | "none"> {
  using wait = scope(signal, GREETING_MS);
  const stream = await directRoute.stream({ transport: "unix", path }, wait.signal).catch(() => {});
  if (!stream) return "none";
  const reply = new Uint8Array(9);
  try {
    await abortable(stream.write(new TextEncoder().encode(HTTP2_PREFACE)).then(() => stream.read(reply)), wait.signal);
  } catch {
    if (wait.signal.aborted) return "none";
  } finally {
    stream.close();
  }
  return reply[3] === HTTP2_SETTINGS_FRAME ? "plain" : "tls";
}

/** One of etcd's settings, while the member's configuration is there to say. */
export async function memberSetting(dir: string, name: string): Promise<string | undefined> {
  return textAt(await readDocument(join(dir, "server/db/etcd/config"), "etcd's configuration").catch(() => {}), name);
}

/** The host at which the other servers reach this one. */
export async function advertisedHost(dir: string): Promise<string | undefined> {
  const address = dialable(await memberSetting(dir, "initial-advertise-peer-urls")).at(0)?.address;
  return address?.transport === "tcp" ? address.hostname : undefined;
}

export async function readNodeMemberName(dir: string): Promise<string | undefined> {
  const path = join(dir, "server/db/etcd/name");
  return await isPresent(path) ? (await readInputText(path, "the member's name file")).trim() : undefined;
}

/** Every server's supervisor has a certificate from the same CA as this node's. */
export async function localSupervisor(name: Rancher, dir: string): Promise<Access["supervisor"]> {
  const what = "the supervisor's CA file";
  const { pem } = parseCertificates(await readInputText(join(dir, "server/tls/server-ca.crt"), what), what);
  return { ca: pem, port: SUPERVISOR_PORTS[name] };
}
