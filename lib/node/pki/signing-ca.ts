// A CA of the operator's own, from `--signing-cert` and `--signing-key`.
import { X509Certificate } from "node:crypto";
import { orUndefined, QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { formatTime } from "../../core/units.ts";
import { faultOfDates, isIssuedBy, parseCertificates, parsePrivateKey, subjectOfCertificate } from "../../net/pem.ts";
import { limitsOfCa, type Signer, signingAlgorithmOf } from "../../net/x509.ts";
import { readInputText, readSecretText } from "../../sys/files.ts";
import type { Authority } from "../rules/authority.ts";
import type { NodeStore } from "../state/store.ts";

/** `doctor` would ask for its change at once. */
const LEAST_LIFE_MS = 30 * 86_400_000;
const MAX_CHAIN = 5;

export interface SigningFiles {
  signingCert?: string;
  signingKey?: string;
}

/** It refuses a CA whose certificates would not work. `anyDates` is for one that is only compared. */
export async function readSigningCa(
  { signingCert, signingKey }: SigningFiles,
  anyDates: boolean = false,
): Promise<Signer | undefined> {
  if ((signingCert ?? signingKey) === undefined) return undefined;
  if (signingCert === undefined || signingKey === undefined) {
    throw new QuorateError("usage", "give both --signing-cert and --signing-key");
  }
  const [certs, key] = [
    await readInputText(signingCert, "the signing CA"),
    await readSecretText(signingKey, "its key"),
  ];
  const names = { certs: `the signing CA ${quote(signingCert)}`, key: `the signing key ${quote(signingKey)}` };
  return signerIn({ certs, key }, names, anyDates ? undefined : Date.now());
}

export function foundingCaText({ cert, chain, key }: Signer): string {
  return cert + chain + key;
}

export async function readFoundingCa(store: NodeStore): Promise<Signer | undefined> {
  const [text, name] = [await store.readText("foundingCa"), quote(store.pathOf("foundingCa"))];
  return text === undefined ? undefined : signerIn({ certs: text, key: text }, { certs: name, key: name }, Date.now());
}

/** For `node up`, which gives a CA only to a founding. */
export function refuseOtherCa(signer: Signer | undefined, authority: Authority | undefined): void {
  if (!signer || !authority || [authority.ca.cert, authority.next?.cert].includes(signer.cert)) return;
  const remedy = 'to move to it, give --signing-cert and --signing-key to "quorate cert rotate-ca"; or leave them out';
  throw new QuorateError("refused", `this node's cluster has another CA than --signing-cert; ${remedy}`);
}

/** The certificates may come in any order. */
function signerIn(
  texts: { certs: string; key: string },
  names: { certs: string; key: string },
  nowMs?: number,
): Signer {
  const [{ parsed: all }, { parsed: key }] = [
    parseCertificates(texts.certs, names.certs),
    parsePrivateKey(texts.key, names.key),
  ];
  if (!signingAlgorithmOf(key)) {
    throw new QuorateError("usage", `${names.key} must be RSA of 2048 bits or more, or EC on P-256 or P-384`);
  }
  const own = all.find((each) => orUndefined(() => each.checkPrivateKey(key)));
  if (!own) throw new QuorateError("usage", `${names.key} does not belong to ${names.certs}`);
  const unfit = (each: X509Certificate, why: string): QuorateError =>
    new QuorateError("usage", `${names.certs}: ${quote(subjectOfCertificate(each))} ${why}`);
  const chain: X509Certificate[] = [];
  for (let each = own;;) {
    const fault = faultAsCa(each, chain.length) ?? (nowMs === undefined ? undefined : faultOfLife(each, nowMs));
    if (fault) throw unfit(each, fault);
    chain.push(each);
    if (each.issuer === each.subject) break;
    const above = all.find((other) => other.subject === each.issuer && isIssuedBy(each, other));
    if (!above) {
      throw unfit(each, "lacks its issuer; append the CAs above it, up to the root, which clients in Python need");
    }
    if (chain.length === MAX_CHAIN) throw unfit(own, `has over ${MAX_CHAIN} CAs in its chain`);
    each = above;
  }
  const [cert, ...above] = chain.map((each) => parseCertificates(each.toString(), names.certs).pem);
  return { cert, chain: above.join(""), key: key.export({ type: "pkcs8", format: "pem" }) as string };
}

/** `below` counts the CAs that it has to vouch for. */
function faultAsCa(certificate: X509Certificate, below: number): string | undefined {
  const { isCa, maySign, pathLength, servesAndDials, constrainsNames } = limitsOfCa(certificate.toString());
  if (!isCa) return "cannot sign, since it is no CA (it lacks basicConstraints CA:TRUE)";
  if (!maySign) return "cannot sign, since its keyUsage lacks keyCertSign";
  if (pathLength < below) return `allows only ${pathLength} CAs below it`;
  if (!servesAndDials) return "cannot sign for members, since its extendedKeyUsage lacks serverAuth or clientAuth";
  if (constrainsNames) return "has name constraints, and the members' certificates name their hosts and loopback";
}

function faultOfLife(certificate: X509Certificate, nowMs: number): string | undefined {
  const untilMs = Date.parse(certificate.validTo);
  const soon = untilMs - nowMs < LEAST_LIFE_MS ? `expires at ${formatTime(untilMs)}, in under 30 days` : undefined;
  return faultOfDates(certificate, nowMs) ?? soon;
}
