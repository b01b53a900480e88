// Makes certificates. Only the commands that do so load the library.
import "reflect-metadata";
import * as x509 from "@peculiar/x509";
import { Buffer } from "node:buffer";
import { createPrivateKey, createPublicKey, generateKeyPairSync, type KeyObject } from "node:crypto";
import { isIp } from "../core/endpoint.ts";

const ANY_PURPOSE = "2.5.29.37.0";
const NAME_CONSTRAINTS = "2.5.29.30";
const MIN_RSA_BITS = 2048;
const RSA = { name: "RSASSA-PKCS1-v1_5", hash: "SHA-256" };
const CURVES: Record<string, EcdsaParams & EcKeyImportParams> = {
  prime256v1: { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" },
  secp384r1: { name: "ECDSA", namedCurve: "P-384", hash: "SHA-384" },
};

/** PEM text. */
export interface Signer {
  cert: string;
  key: string;
  /** Only for a CA that somebody else has made: those above it, up to the root. */
  chain?: string;
}

export interface CertificateRequest {
  key: string;
  /** A certificate needs some subject, so one without a common name has only an organisation. */
  commonName?: string;
  fromMs: number;
  untilMs: number;
  /** A server's names and addresses. It may then act as a client too, as etcd's members do. */
  hosts?: string[];
  /** In hex. Default: random. */
  serial?: string;
  /** A CA's certificate, whose name and key identifier this one takes. */
  twinOf?: string;
}

export function newPrivateKey(): string {
  return generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey.export({
    type: "pkcs8",
    format: "pem",
  }) as string;
}

/** Without a `signer` it makes a CA, which signs itself. */
export async function makeCertificate(request: CertificateRequest, signer?: Signer): Promise<string> {
  const { commonName, hosts } = request;
  const publicKey = new x509.PublicKey(
    new Uint8Array(createPublicKey(createPrivateKey(request.key)).export({ type: "spki", format: "der" })),
  );
  const twin = request.twinOf === undefined ? undefined : new x509.X509Certificate(request.twinOf);
  const subject: x509.Name | x509.JsonName = twin?.subjectName ??
    [{ O: ["quorate"] }, ...commonName === undefined ? [] : [{ CN: [commonName] }]];
  const issuer = signer && new x509.X509Certificate(signer.cert);
  const { serverAuth, clientAuth } = x509.ExtendedKeyUsage;
  const { digitalSignature, keyCertSign } = x509.KeyUsageFlags;
  const names = hosts?.map((value) => ({ type: isIp(value) ? "ip" as const : "dns" as const, value }));
  const certificate = await x509.X509CertificateGenerator.create({
    serialNumber: request.serial,
    subject,
    issuer: issuer?.subjectName ?? subject,
    notBefore: new Date(request.fromMs),
    notAfter: new Date(request.untilMs),
    publicKey,
    ...await signingWith(createPrivateKey(signer?.key ?? request.key)),
    extensions: [
      new x509.BasicConstraintsExtension(!issuer, issuer ? undefined : 0, true),
      new x509.KeyUsagesExtension(issuer ? digitalSignature : digitalSignature | keyCertSign, true),
      twin
        ? new x509.SubjectKeyIdentifierExtension(await keyIdOf(twin))
        : await x509.SubjectKeyIdentifierExtension.create(publicKey),
      ...issuer
        ? [
          new x509.AuthorityKeyIdentifierExtension(await keyIdOf(issuer)),
          new x509.ExtendedKeyUsageExtension(hosts ? [serverAuth, clientAuth] : [clientAuth]),
        ]
        : [],
      ...names ? [new x509.SubjectAlternativeNameExtension(names)] : [],
    ],
  });
  return `${certificate.toString("pem")}\n`;
}

/** CAs derive it in different ways, and OpenSSL takes only the CA's own. */
async function keyIdOf(ca: x509.X509Certificate): Promise<string> {
  const own = ca.getExtension(x509.SubjectKeyIdentifierExtension);
  return (own ?? await x509.SubjectKeyIdentifierExtension.create(ca.publicKey)).keyId;
}

/** In DER, the one form that every etcd reads. */
export async function makeRevocationList(serials: string[], signer: Signer): Promise<Uint8Array> {
  const list = await x509.X509CrlGenerator.create({
    issuer: new x509.X509Certificate(signer.cert).subjectName,
    nextUpdate: new Date(Date.UTC(9999, 0)),
    // Without a reason, the library writes an empty list of extensions, which X.509 forbids.
    entries: serials.map((serialNumber) => ({ serialNumber, reason: x509.X509CrlReason.privilegeWithdrawn })),
    ...await signingWith(createPrivateKey(signer.key)),
  });
  return new Uint8Array(list.rawData);
}

export function serialsInList(der: Uint8Array): string[] {
  return new x509.X509Crl(new Uint8Array(der), { berOptions: { maxNodes: der.length } }).entries.map((
    { serialNumber },
  ) => serialNumber);
}

export interface CaLimits {
  isCa: boolean;
  maySign: boolean;
  /** How many CAs may stand below it. */
  pathLength: number;
  servesAndDials: boolean;
  constrainsNames: boolean;
}

export function limitsOfCa(cert: string): CaLimits {
  const parsed = new x509.X509Certificate(cert);
  const basic = parsed.getExtension(x509.BasicConstraintsExtension);
  const usages = parsed.getExtension(x509.KeyUsagesExtension)?.usages;
  const purposes = parsed.getExtension(x509.ExtendedKeyUsageExtension)?.usages;
  const { serverAuth, clientAuth } = x509.ExtendedKeyUsage;
  return {
    isCa: basic?.ca === true,
    maySign: usages === undefined || (usages & x509.KeyUsageFlags.keyCertSign) !== 0,
    pathLength: basic?.pathLength ?? Infinity,
    servesAndDials: !purposes || purposes.includes(ANY_PURPOSE) ||
      [serverAuth, clientAuth].every((each) => purposes.includes(each)),
    constrainsNames: parsed.getExtension(NAME_CONSTRAINTS) !== null,
  };
}

/** Nothing, for a kind of key that not every TLS library takes. */
export function signingAlgorithmOf(key: KeyObject): Algorithm | undefined {
  const { asymmetricKeyType: type, asymmetricKeyDetails: details } = key;
  if (type === "rsa") return details!.modulusLength! >= MIN_RSA_BITS ? RSA : undefined;
  return type === "ec" ? CURVES[details!.namedCurve!] : undefined;
}

async function signingWith(key: KeyObject): Promise<{ signingKey: CryptoKey; signingAlgorithm: Algorithm }> {
  const signingAlgorithm = key.asymmetricKeyType === "ed25519" ? { name: "Ed25519" } : signingAlgorithmOf(key)!;
  const der = Buffer.from(key.export({ type: "pkcs8", format: "der" }));
  return {
    signingAlgorithm,
    signingKey: await crypto.subtle.importKey("pkcs8", der, signingAlgorithm, false, ["sign"]),
  };
}
