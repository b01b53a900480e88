// The HTTPS port of a k3s or RKE2 server, or of a managed node.
import { Buffer } from "node:buffer";
import { createHash, type X509Certificate } from "node:crypto";
import { type Endpoint, parseEndpoint, type TcpAddress } from "../../core/endpoint.ts";
import { isKind, orUndefined, QuorateError } from "../../core/errors.ts";
import { listAt, textAt, tryParseJson, valueAt } from "../../core/json.ts";
import { httpGet, type HttpReply } from "../../net/http-get.ts";
import { parseCertificates } from "../../net/pem.ts";
import type { Route } from "../../net/route.ts";
import { dialable } from "../presets/layout.ts";
import { isNodeToken } from "./node-token.ts";
import { statusFailure } from "./status-failure.ts";
import type { Token } from "./token.ts";

const WHO = "the supervisor";

export interface SupervisorCall {
  endpoint: Endpoint;
  token: Token;
  route: Route;
  signal: AbortSignal;
}

export function parseServerUrl(text: string, usualPort?: number): TcpAddress {
  const example = "write it like https://10.0.0.1:6443 (port 9345 for RKE2)";
  if (text.includes("@")) throw new QuorateError("usage", `the token goes in --token-file; ${example}`);
  const { address, tls } = parseEndpoint(text, { tls: true, port: usualPort ?? (text.includes("://") ? 443 : 6443) });
  if (tls && address.transport === "tcp") return address;
  throw new QuorateError("usage", `a supervisor speaks HTTPS only; ${example}`);
}

/** The cluster's CA in PEM, checked against the token's hash. No credential is sent. */
export async function fetchCa({ endpoint, token, route, signal }: SupervisorCall): Promise<string> {
  const reply = await httpGet(endpoint, "/cacerts", { who: WHO, route, signal, tls: { unverified: true } });
  if (reply.status !== 200) throw statusFailure(`${WHO} ${endpoint.url}`, "/cacerts", reply, "check --server");
  const bundle = orUndefined(() => parseCertificates(reply.body.toString(), "/cacerts"));
  if (!bundle) {
    throw new QuorateError("failed", `${endpoint.url}/cacerts is no CA certificate; check --server and its port`);
  }
  if (token.caHash === undefined || sha256(reply.body) === token.caHash) return bundle.pem;
  // A hash of the root vouches for the chain that leads to it, and for nothing else in the bundle.
  const chain = chainOfFirst(bundle.parsed);
  if (bundle.parsed.length > 1 && chain && sha256(chain.at(-1)!.raw) === token.caHash) {
    return chain.map((certificate) => `${certificate.toString().trim()}\n`).join("");
  }
  throw new QuorateError(
    "denied",
    `the CA of ${endpoint.url} does not match the hash of the token in ${token.origin}, so the token was not sent; ` +
      "check that both belong to the same cluster",
  );
}

function sha256(bytes: Uint8Array): string {
  return createHash("sha256").update(bytes).digest("hex");
}

/** From the bundle's first certificate to a root in it, if every signature on the way holds. */
function chainOfFirst(bundle: X509Certificate[]): X509Certificate[] | undefined {
  const signs = (issuer: X509Certificate, subject: X509Certificate): boolean =>
    orUndefined(() => issuer.ca && issuer.subject === subject.issuer && subject.verify(issuer.publicKey)) ?? false;
  const chain = [bundle[0]];
  for (let last = bundle[0]; !signs(last, last); last = chain.at(-1)!) {
    const issuer = bundle.find((candidate) => !chain.includes(candidate) && signs(candidate, last));
    if (!issuer) return undefined;
    chain.push(issuer);
  }
  return chain;
}

/** The voters' client URLs. The token goes only to a server that proves itself. */
export async function fetchMembers(
  { endpoint, token, route, signal }: SupervisorCall,
  ca: string,
): Promise<Endpoint[]> {
  const basic = Buffer.from(`${token.user ?? "server"}:${token.password}`).toString("base64");
  const headers = { authorization: token.bearer ? `Bearer ${token.password}` : `Basic ${basic}` };
  const get = (ca?: string): Promise<HttpReply> =>
    httpGet(endpoint, "/db/info", { who: WHO, route, signal, headers, tls: { ca } });
  // A load balancer in front may have a certificate that the system trusts instead.
  const reply = await get(ca).catch((error) => {
    if (!isKind(error, "denied")) throw error;
    if (!isNodeToken(token.text)) return get().catch(() => Promise.reject(error));
    throw new QuorateError("denied", `${error.message}; ${token.origin} may hold another cluster's token`);
  });
  if (reply.status !== 200) {
    const remedy = reply.status === 400 || reply.status === 404
      ? "it may have no embedded etcd"
      : `${token.origin} must hold this cluster's server token, not an agent's or a bootstrap token`;
    throw statusFailure(`${WHO} ${endpoint.url}`, "/db/info", reply, remedy);
  }
  const endpoints = votersIn(reply.body.toString());
  if (endpoints === undefined) throw new QuorateError("failed", `${endpoint.url}/db/info is not a list of members`);
  if (endpoints.length === 0) throw new QuorateError("unavailable", `${WHO} ${endpoint.url} lists no started voter`);
  return endpoints;
}

/** The IDs are not read: as JSON numbers they lose digits, and etcd's own list gives them whole. */
export function votersIn(body: string): Endpoint[] | undefined {
  const info = tryParseJson(body);
  if (typeof info !== "object" || info === null) return undefined;
  return listAt(info, "members").filter((member) => valueAt(member, "isLearner") !== true)
    .flatMap((member) => listAt(member, "clientURLs")).flatMap((url) => dialable(textAt(url)))
    .filter(({ address }) => address.transport === "tcp");
}
