import { createPrivateKey, type KeyObject, X509Certificate } from "node:crypto";
import { hostIn, isIp } from "../core/endpoint.ts";
import { orUndefined, QuorateError } from "../core/errors.ts";
import { formatTime } from "../core/units.ts";

// Object identifiers in DER. The runtime does not give a certificate's extended key usage.
const EXTENDED_KEY_USAGE = "0603551d25";
const SERVER_AUTH = "06082b06010505070301";
const CLIENT_AUTH = "06082b06010505070302";

interface PemBlock {
  label: string;
  /** Rewritten in the strict form that every TLS library reads. */
  text: string;
  encrypted: boolean;
}

/** Finds the blocks among comments, indentation and lines wrapped at any width. */
function pemBlocks(text: string, what: string): PemBlock[] {
  return text.split("-----BEGIN ").slice(1).map((part) => {
    const label = /^([A-Z0-9 ]{1,40})-----/.exec(part)?.[1];
    const end = part.indexOf(`-----END ${label}-----`);
    if (label === undefined || end < 0) throw new QuorateError("usage", `${what} is cut short: a PEM block has no end`);
    const body = part.slice(label.length + 5, end);
    const lines = body.replace(/\s+/g, "").match(/.{1,64}/g) ?? [];
    return {
      label,
      text: `-----BEGIN ${label}-----\n${lines.join("\n")}\n-----END ${label}-----\n`,
      encrypted: label.startsWith("ENCRYPTED") || body.includes("Proc-Type:"),
    };
  });
}

export interface Certificates {
  pem: string;
  /** Never empty; a chain has its leaf first. */
  parsed: X509Certificate[];
}

/** `what` names the source in errors: `the CA file "ca.crt"`. */
export function parseCertificates(text: string, what: string): Certificates {
  const blocks = pemBlocks(text, what).filter((block) => block.label === "CERTIFICATE");
  if (blocks.length === 0) {
    throw new QuorateError("usage", `${what} holds no PEM certificate (no "BEGIN CERTIFICATE" line)`);
  }
  try {
    return { pem: blocks.map((b) => b.text).join(""), parsed: blocks.map((b) => new X509Certificate(b.text)) };
  } catch (cause) {
    throw new QuorateError("usage", `${what} holds a damaged certificate`, { cause });
  }
}

export function parsePrivateKey(text: string, what: string): { pem: string; parsed: KeyObject } {
  const block = pemBlocks(text, what).find((candidate) => candidate.label.endsWith("PRIVATE KEY"));
  if (!block) throw new QuorateError("usage", `${what} holds no PEM private key`);
  if (block.encrypted) {
    throw new QuorateError("usage", `${what} is protected by a passphrase; decrypt it with "openssl pkey"`);
  }
  // As in Go, the content decides and not the label.
  for (const label of ["PRIVATE KEY", "RSA PRIVATE KEY", "EC PRIVATE KEY"]) {
    const pem = block.text.replaceAll(` ${block.label}-----`, ` ${label}-----`);
    const parsed = orUndefined(() => createPrivateKey(pem));
    if (parsed) return { pem, parsed };
  }
  // No cause: a parser's message may quote the key.
  const content = block.label.startsWith("OPENSSH") ? "a key for SSH, not for TLS" : "a damaged private key";
  throw new QuorateError("usage", `${what} holds ${content}`);
}

/** What makes a server's certificate useless whoever signed it, in words that follow "its certificate". */
export function faultOf(certificate: X509Certificate, now: number): string | undefined {
  const { raw } = certificate;
  const forOthers = raw.includes(EXTENDED_KEY_USAGE, "hex") && !raw.includes(SERVER_AUTH, "hex");
  return faultOfDates(certificate, now) ??
    (forOthers ? "may not be used by a server (it lacks serverAuth)" : undefined);
}

export function isIssuedBy(certificate: X509Certificate, ca: X509Certificate): boolean {
  return orUndefined(() => certificate.verify(ca.publicKey)) ?? false;
}

export function mayBeClient({ raw }: X509Certificate): boolean {
  return !raw.includes(EXTENDED_KEY_USAGE, "hex") || raw.includes(CLIENT_AUTH, "hex");
}

/** Its DNS names and IP addresses. */
export function hostsOfCertificate({ subjectAltName }: { subjectAltName?: string }): string[] {
  return (subjectAltName ?? "").toLowerCase().split(", ").flatMap((entry) =>
    entry.startsWith("dns:") ? entry.slice(4) : entry.startsWith("ip address:") ? hostIn(entry.slice(11)) ?? [] : []
  );
}

export function faultOfDates({ validFrom, validTo }: X509Certificate, now: number): string | undefined {
  if (now > Date.parse(validTo)) return `expired at ${formatTime(Date.parse(validTo))}`;
  if (now < Date.parse(validFrom)) return `is not valid until ${formatTime(Date.parse(validFrom))}`;
}

/** As Go's TLS client decides: by the SANs alone, never the common name. */
export function covers({ subjectAltName }: { subjectAltName?: string }, host: string): boolean {
  return (subjectAltName ?? "").toLowerCase().split(", ").some((entry) => {
    if (!isIp(host)) return entry === `dns:${host}` || entry === `dns:${host.replace(/^[^.]+(?=\.)/, "*")}`;
    return entry.startsWith("ip address:") && hostIn(entry.slice(11)) === host;
  });
}

export function subjectOfCertificate({ subject }: { subject?: string }): string {
  return (subject ?? "").replaceAll("\n", ", ");
}
