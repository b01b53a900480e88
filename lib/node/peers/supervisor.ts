// The HTTPS port at which nodes ask each other. Its certificate comes from the token, so it works before any cluster does.
import { Buffer } from "node:buffer";
import { createHash, timingSafeEqual } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { createServer } from "node:https";
import type { Socket } from "node:net";
import { endpointAt } from "../../core/endpoint.ts";
import { isKind, messageOf, QuorateError } from "../../core/errors.ts";
import { decimalId } from "../../core/member.ts";
import type { RecordFormat } from "../../core/record.ts";
import { ALWAYS_VALID, supervisorsCa } from "../../discovery/sources/node-token.ts";
import { readSoundPosition } from "../../etcd/wal-checksums.ts";
import { httpGet } from "../../net/http-get.ts";
import { directRoute } from "../../net/route.ts";
import { makeCertificate, newPrivateKey } from "../../net/x509.ts";
import { rateLimited } from "../../sys/log.ts";
import { after, scope } from "../../sys/time.ts";
import { certificateHosts, type KnownNode, voterEndpoints } from "../local/known-node.ts";
import type { LocalNode } from "../local/local-node.ts";
import { authorityToShare } from "../rules/start.ts";
import { hasEverJoined } from "../rules/state.ts";
import { type Hello, HELLO_FORMAT, LOG_POSITION_FORMAT } from "./messages.ts";

const MAX_CONNECTIONS = 128;
const MAX_CONNECTIONS_PER_ADDRESS = 32;
const MAX_HEADER_BYTES = 8192;
export const HELLO_MS = 2000;
const CONNECTION_MS = 15_000;
const MAX_FAILED_TRIES = 10;
const FAILED_TRIES_MS = 60_000;
const MAX_FAILING_ADDRESSES = 1024;

type Route = () => string | Promise<string>;

function authorizationFor(token: string): string {
  return `Basic ${Buffer.from(`server:${token}`).toString("base64")}`;
}

export interface Supervisor extends Disposable {
  /** The one that it shows and asks for. */
  token: string;
  /** Its port is free again. */
  closed: Promise<unknown>;
}

export async function serveSupervisor(node: LocalNode): Promise<Supervisor> {
  const { token, settings: { bindIp, supervisorPort } } = node;
  const [key, ca] = [newPrivateKey(), await supervisorsCa(token)];
  const request = { key, commonName: "quorate supervisor", hosts: certificateHosts(node.settings), ...ALWAYS_VALID };
  const tls = { key, cert: await makeCertificate(request, ca) };
  const answer = answerer(node, token, ca.cert);
  const server = createServer({ ...tls, maxHeaderSize: MAX_HEADER_BYTES }, async (request, response) => {
    const [status, body] = await answer(request).catch((error): [number, string] => [500, `${messageOf(error)}\n`]);
    const type = body.startsWith("{") ? "application/json" : "text/plain";
    response.writeHead(status, { "content-type": type, connection: "close" }).end(body);
  });
  const sockets = new Map<Socket, string | undefined>();
  server.on("connection", (socket: Socket) => {
    const fromThere = [...sockets.values()].filter((address) => address === socket.remoteAddress).length;
    if (sockets.size >= MAX_CONNECTIONS || fromThere >= MAX_CONNECTIONS_PER_ADDRESS) return void socket.destroy();
    const forget = (): void => {
      cancel();
      sockets.delete(socket);
    };
    const cancel = after(CONNECTION_MS, () => (forget(), socket.destroy()));
    sockets.set(socket.on("close", forget).on("error", () => {}), socket.remoteAddress);
  });
  await new Promise<void>((resolve, reject) => server.on("error", reject).listen(supervisorPort, bindIp, resolve))
    .catch((cause) => {
      const why = `cannot listen on ${bindIp}:${supervisorPort} (${cause.code}); check --address and --supervisor-port`;
      throw new QuorateError("usage", why, { cause });
    });
  return {
    token,
    closed: new Promise((resolve) => server.once("close", resolve)),
    [Symbol.dispose](): void {
      server.close();
      for (const socket of sockets.keys()) socket.destroy();
    },
  };
}

function answerer(
  node: LocalNode,
  token: string,
  caCert: string,
): (request: IncomingMessage) => Promise<[number, string]> {
  const digest = (text: string): Buffer => createHash("sha256").update(text).digest();
  const expected = digest(authorizationFor(token));
  const log = rateLimited(node.log, 3, FAILED_TRIES_MS);
  const failures = new Map<string | undefined, { count: number; since: number }>();
  const open = new Map<string, Route>([["/ping", () => "pong"], ["/cacerts", () => caCert]]);
  const guarded = new Map<string, Route>([
    ["/db/info", () => memberInfo(node)],
    ["/v1/node", () => HELLO_FORMAT.encode(helloOf(node))],
    ["/v1/log", async () => {
      const { clusterId, memberId, term = 0, index = 0 } = await readSoundPosition(node.store.pathOf("wal")) ?? {};
      return LOG_POSITION_FORMAT.encode({ clusterId, memberId, term, index });
    }],
  ]);
  return async ({ method, url = "", headers, socket: { remoteAddress } }) => {
    const [path] = url.split("?");
    if (method !== "GET" && method !== "HEAD") return [405, "only GET and HEAD\n"];
    if (Number(headers["content-length"] ?? 0) !== 0 || headers["transfer-encoding"]) {
      return [413, "no route takes a body\n"];
    }
    if (open.has(path)) return [200, await open.get(path)!()];
    const now = performance.now();
    const earlier = failures.get(remoteAddress);
    const failed = earlier && now - earlier.since < FAILED_TRIES_MS ? earlier : { count: 0, since: now };
    if (failed.count >= MAX_FAILED_TRIES) return [429, "too many wrong tokens; try again in a minute\n"];
    if (token !== node.token || !timingSafeEqual(digest(headers.authorization ?? ""), expected)) {
      if (failures.size >= MAX_FAILING_ADDRESSES) failures.delete(failures.keys().next().value);
      failures.set(remoteAddress, { ...failed, count: failed.count + 1 });
      log.warn("the supervisor was asked without the right token", { from: remoteAddress });
      return [401, "the token is needed\n"];
    }
    return guarded.has(path) ? [200, await guarded.get(path)!()] : [404, "no such route\n"];
  };
}

function helloOf(node: LocalNode): Hello {
  const { state } = node.status.current;
  return {
    name: node.settings.name,
    peers: node.settings.peers,
    been: hasEverJoined(node.state),
    state: node.available ? "serving" : state === "serving" ? "waiting" : state,
    timeMs: Date.now(),
    authority: authorityToShare(node) && node.sealedAuthority,
    endpoints: voterEndpoints(node).map(({ url }) => url),
    journalLagMs: node.journalLagMs,
  };
}

/** k3s's shape, in which an ID is a number of up to 20 digits. */
function memberInfo(node: LocalNode): string {
  const [{ mayServe, settings }, endpoints] = [node, voterEndpoints(node)];
  const kine = { id: "0", name: settings.name, peerUrls: [], clientUrls: [endpoints[0].url], learner: false };
  const known = !mayServe ? [] : settings.role === "kine" ? [kine] : node.members;
  const members = known.map(({ id, name, peerUrls, clientUrls, learner }) => {
    const rest = JSON.stringify({ name, peerURLs: peerUrls, clientURLs: clientUrls, isLearner: learner || undefined });
    return `{"ID":${decimalId(id)},${rest.slice(1)}`;
  });
  return `{"members":[${members.join()}]}\n`;
}

/** The token is sent only to a server that has shown that it holds it too. */
export async function askNode<T>(
  node: KnownNode,
  hostname: string,
  question: { path: string; format: RecordFormat<T>; patienceMs: number },
  signal: AbortSignal,
): Promise<T> {
  const endpoint = endpointAt({ transport: "tcp", hostname, port: node.settings.supervisorPort }, true);
  const silence = `it does not answer on port ${node.settings.supervisorPort}, which a firewall may block`;
  using wait = scope(signal, question.patienceMs, () => new QuorateError("unavailable", silence));
  const ask = async (token: string): ReturnType<typeof httpGet> =>
    await httpGet(endpoint, question.path, {
      who: "its supervisor",
      route: directRoute,
      tls: { ca: (await supervisorsCa(token)).cert },
      headers: { authorization: authorizationFor(token) },
      signal: wait.signal,
    });
  const isForeign = (error: unknown): boolean =>
    isKind(error, "denied") && !messageOf(error).includes("does not cover");
  const { status, body } = await ask(node.token)
    .catch((error) => node.nextToken && isForeign(error) ? ask(node.nextToken) : Promise.reject(error))
    .catch((error) => {
      throw isForeign(error)
        ? new QuorateError("denied", "it has another token than this node, or is no quorate node")
        : error;
    });
  if (status === 200) return question.format.decode(body);
  throw new QuorateError("unavailable", `its supervisor answers with status ${status}`);
}

export function greetNode(
  node: KnownNode,
  hostname: string,
  signal: AbortSignal,
  patienceMs: number = HELLO_MS,
): Promise<Hello> {
  return askNode(node, hostname, { path: "/v1/node", format: HELLO_FORMAT, patienceMs }, signal);
}
