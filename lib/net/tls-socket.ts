// TLS over a route's socket: to a member, an API server, a supervisor or an egress proxy.
import { X509Certificate } from "node:crypto";
import type { Socket } from "node:net";
import tls from "node:tls";
import { type Endpoint, isIp } from "../core/endpoint.ts";
import { messageOf, QuorateError, systemReason } from "../core/errors.ts";
import { abortable, scope } from "../sys/time.ts";
import { faultOf, faultOfDates, isIssuedBy, parseCertificates } from "./pem.ts";
import type { Route } from "./route.ts";
import { type TlsMaterial, trustedRoots } from "./tls-files.ts";

const SECOND_LOOK_MS = 1000;
const CERTIFICATE_FAULT = "CERTIFICATE_FAULT";
const GIVEN_AS_CA = "GIVEN_AS_CA";
const REFUSED_FORM = "REFUSED_FORM";
/** The runtime's codes for a certificate that it does not trust. None of them tells why. */
const UNTRUSTED = /UNABLE_TO|SELF_SIGNED|CERT_(?!ALTNAME)|INVALID_CA|INVALID_PURPOSE/;

export interface Trust extends TlsMaterial {
  /** The name to ask for and verify, in place of the endpoint's host. */
  serverName?: string;
  /** Accept any certificate, on this connection only. */
  unverified?: boolean;
}

export function startTls(socket: Socket, { address }: Endpoint, trust: Trust, ALPNProtocols?: string[]): tls.TLSSocket {
  const { cert, key, serverName, unverified } = trust;
  const ca = unverified ? undefined : trustedRoots(trust.ca);
  const host = serverName ?? (address.transport === "tcp" ? address.hostname : "localhost");
  // An IP address may not be sent as the server name; `host` is what the certificate is checked against.
  const servername = isIp(host) ? undefined : host;
  return tls.connect({ socket, host, servername, ca, cert, key, ALPNProtocols, rejectUnauthorized: !unverified });
}

/** Connects, with TLS if the endpoint says so. Destroying the result closes everything. */
export async function openSocket(
  endpoint: Endpoint,
  route: Route,
  trust: Trust,
  signal: AbortSignal,
  alpn?: string[],
): Promise<Socket> {
  const plain = await route.socket(endpoint.address, signal);
  if (!endpoint.tls) return plain;
  let secure: Socket | undefined;
  try {
    const socket = secure = startTls(plain, endpoint, trust, alpn);
    socket.once("close", () => plain.destroy());
    await abortable(
      new Promise((resolve, reject) => {
        socket.once("secureConnect", resolve).on("error", reject);
        // The error that explains a close may follow it.
        socket.once("close", () => setTimeout(() => reject(new Error("it closed the connection"))));
      }),
      signal,
    );
    return socket;
  } catch (error) {
    secure?.destroy();
    plain.destroy();
    throw await withTrueCause(error, endpoint, route, trust, signal);
  }
}

/**
 * The runtime names one of a few causes, whatever is wrong with a certificate. A second connection, on which we show and
 * send nothing, gets the certificate itself.
 */
export async function withTrueCause(
  error: unknown,
  endpoint: Endpoint,
  route: Route,
  { serverName, unverified, ca }: Trust,
  signal: AbortSignal,
): Promise<unknown> {
  const unableToVerify = (failure: unknown): boolean =>
    (failure as { code?: unknown } | undefined)?.code === "UNABLE_TO_VERIFY_LEAF_SIGNATURE";
  if (unverified || !UNTRUSTED.test(String((error as { code?: unknown } | undefined)?.code))) return error;
  const because = (code: string, fault?: string): Error => Object.assign(new Error(fault, { cause: error }), { code });
  using wait = scope(signal, SECOND_LOOK_MS);
  try {
    const socket = await openSocket(endpoint, route, { serverName, unverified: true }, wait.signal) as tls.TLSSocket;
    const { raw } = socket.getPeerCertificate();
    socket.destroy();
    const shown = new X509Certificate(raw);
    const fault = faultOf(shown, Date.now());
    if (fault) return because(CERTIFICATE_FAULT, fault);
    if (ca?.replace(/\s/g, "").includes(shown.raw.toString("base64"))) return because(GIVEN_AS_CA);
    // Whatever else is wrong with it, the CA is blamed only if it has not signed it.
    if (!ca || !parseCertificates(ca, "the CA").parsed.some((each) => isIssuedBy(shown, each))) return error;
    return because(
      REFUSED_FORM,
      shown.ca
        ? "is marked as a CA (CA:TRUE)"
        : "has, or its CA has, a form that is not accepted, such as a SHA-1 signature or an unknown critical extension",
    );
  } catch (again) {
    // With no check of the certificate, only the handshake's own signature is left to fail.
    const fault = "has a key that is not accepted, such as RSA of under 2048 bits";
    return unableToVerify(again) ? because(CERTIFICATE_FAULT, fault) : error;
  }
}

/** `who` names the server, with its address. A certificate that either side refused is `denied`. */
export function connectionFailure(who: string, cause: unknown, tlsRemedy?: string): QuorateError {
  if (cause instanceof QuorateError) return cause;
  const code = (cause as { code?: unknown } | undefined)?.code;
  const fault = explainTls(cause);
  if (fault) {
    return new QuorateError("denied", `TLS with ${who} failed: ${fault.reason}${tlsRemedy ? `; ${tlsRemedy}` : ""}`, {
      cause,
    });
  }
  const reason = code === "ECONNREFUSED" ? "connection refused" : systemReason(cause);
  return new QuorateError("unavailable", `cannot reach ${who}: ${reason}`, { cause });
}

/** The alert is the same for any certificate of the chain, and for one that is not valid yet. */
function blameDates(ours: TlsMaterial | undefined, now: number): { reason: string; remedy: string } {
  const [[leaf, ...chain], cas] = [ours?.cert, ours?.ca].map((pem) => pem ? parseCertificates(pem, "PEM").parsed : []);
  const own = leaf && faultOfDates(leaf, now);
  if (own) {
    return { reason: `our client certificate ${own}`, remedy: "renew --cert, unless this node's clock is wrong" };
  }
  const signers = [...chain, ...cas.filter(({ subject }) => subject === (chain.at(-1) ?? leaf)?.issuer)];
  const signer = signers.map((each) => faultOfDates(each, now)).find(Boolean);
  if (signer) {
    return { reason: `the CA of our client certificate ${signer}`, remedy: "check the clocks, or renew the CA" };
  }
  const reason = "by its clock, our client certificate or the CA of that has expired, or is not valid yet";
  return { reason, remedy: "compare its clock with this node's, and check the dates of the CA that it trusts" };
}

/** Which certificate was refused, if one was. The remedy is in terms of the flags for etcd. */
export function explainTls(error: unknown, ours?: TlsMaterial): { reason: string; remedy: string } | undefined {
  const text = `${(error as { code?: unknown } | undefined)?.code} ${messageOf(error)}`;
  const fault = (reason: string, remedy: string) => ({ reason, remedy });
  if (/KEY_VALUES/.test(text)) return fault("our key does not match our certificate", "check --cert and --key");
  if (/alert/i.test(text) && /certificate|unknown.?ca|handshake.?failure|decrypt/i.test(text)) {
    if (ours ? !ours.cert : /required/i.test(text)) {
      return fault("it requires a client certificate", "give --cert and --key");
    }
    if (/expired/i.test(text)) return blameDates(ours, Date.now());
    return fault("it rejected our client certificate", "--cert must be valid, and signed by the CA that etcd trusts");
  }
  if (/ALTNAME/.test(text)) {
    const names = text.replace(/^.*?altnames: /s, "");
    return fault(`its certificate does not cover this address (${names})`, "use one that it covers");
  }
  if (text.startsWith(GIVEN_AS_CA)) {
    return fault("its own certificate was given as the CA", "give the CA that signed it");
  }
  if (text.startsWith(REFUSED_FORM)) {
    return fault(`its certificate is signed by the given CA, but ${messageOf(error)}`, "issue it one without that");
  }
  if (text.startsWith(CERTIFICATE_FAULT)) {
    return fault(`its certificate ${messageOf(error)}`, "issue it a new one, unless this node's clock is wrong");
  }
  if (!UNTRUSTED.test(text) && !text.includes("peer certificate")) return undefined;
  return ours?.ca === undefined
    ? fault("its certificate is signed by an unknown CA", "give etcd's CA with --cacert")
    : fault("its certificate is not signed by the given CA", "check --cacert");
}
