// Makes certificates. Only the commands that do so load the library.
import "reflect-metadata";
import * as x509 from "@peculiar/x509";
import { Buffer } from "node:buffer";
import { createPrivateKey, createPublicKey, generateKeyPairSync, type KeyObject } from "node:crypto";
import { isIp } from "../core/endpoint.ts";

/** PEM text. */
export interface Signer {
  cert: string;
  key: string;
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
  const subject: x509.JsonName = [{ O: ["quorate"] }, ...commonName === undefined ? [] : [{ CN: [commonName] }]];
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
      await x509.SubjectKeyIdentifierExtension.create(publicKey),
      ...issuer
        ? [
          await x509.AuthorityKeyIdentifierExtension.create(issuer.publicKey),
          new x509.ExtendedKeyUsageExtension(hosts ? [serverAuth, clientAuth] : [clientAuth]),
        ]
        : [],
      ...names ? [new x509.SubjectAlternativeNameExtension(names)] : [],
    ],
  });
  return `${certificate.toString("pem")}\n`;
}

async function signingWith(key: KeyObject): Promise<{ signingKey: CryptoKey; signingAlgorithm: Algorithm }> {
  const signingAlgorithm = key.asymmetricKeyType === "ed25519"
    ? { name: "Ed25519" }
    : { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
  const der = Buffer.from(key.export({ type: "pkcs8", format: "der" }));
  return {
    signingAlgorithm,
    signingKey: await crypto.subtle.importKey("pkcs8", der, signingAlgorithm, false, ["sign"]),
  };
}
