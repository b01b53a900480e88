// The files that a client should have now.
import { createHash, X509Certificate } from "node:crypto";
import { orUndefined, QuorateError } from "../../core/errors.ts";
import type { Stray } from "../../inspect/issued-clients.ts";
import { parseCertificates } from "../../net/pem.ts";
import { clientsBundle, fingerprintOf, isSignedBy } from "../pki/authority.ts";
import { currentLeaf } from "../pki/leaves.ts";
import { showsGivenFiles, trustedCas } from "../rules/authority.ts";
import { isOfClient, isRandomSerial, serialOf } from "../rules/clients.ts";
import type { ClientFiles } from "./client-folder.ts";
import type { Issuer } from "./issuer.ts";
import type { LoadedFiles, RenewedClient } from "./renewal-list.ts";

export interface Issued {
  files: ClientFiles;
  state: LoadedFiles;
  /** The certificate that was there, if that is one. */
  stray?: Stray;
}

export function certificateIn(files: ClientFiles): X509Certificate | undefined {
  return orUndefined(() => new X509Certificate(files["client.crt"]!));
}

export function trustsOurCa(files: ClientFiles, { authority }: Issuer): boolean {
  const theirs = orUndefined(() => parseCertificates(files["ca.crt"]!, "ca.crt").parsed) ?? [];
  return trustedCas(authority).map(fingerprintOf).some((ours) => theirs.some((each) => each.fingerprint256 === ours));
}

/** With `sparing`, a change of the CA waits until one step carries the client through it, since each runs its hook. */
export async function currentFiles(
  issuer: Issuer,
  { name, incarnation, noCn, lifetimeMs }: Pick<RenewedClient, "name" | "incarnation" | "noCn" | "lifetimeMs">,
  present: ClientFiles,
  sparing: boolean,
): Promise<Issued> {
  const [old, { next }] = [certificateIn(present), issuer.authority];
  const ahead = next !== undefined && (issuer.ahead || (old !== undefined && isSignedBy(old, next)));
  const authority = sparing && !ahead && !present["ca.crt"]?.includes(next?.cert ?? "")
    ? { ...issuer.authority, next: undefined }
    : issuer.authority;
  if (showsGivenFiles(authority) && !ahead) {
    const remedy = 'get it from whoever signs those, or first run "quorate cert rotate-ca"';
    throw new QuorateError("refused", `the nodes do not sign this cluster's certificates; ${remedy}`);
  }
  const signer = ahead ? next! : authority.ca;
  // The key of a client that was removed may be why.
  const own = old && isOfClient(old.serialNumber, name, incarnation);
  const wish = { commonName: noCn ? undefined : name, lifetimeMs, serial: serialOf(name, incarnation) };
  const leaf = await currentLeaf(own ? { cert: present["client.crt"], key: present["client.key"] } : {}, wish, signer);
  const files = {
    "ca.crt": await clientsBundle(authority, issuer.givenCa),
    "client.key": leaf.key,
    "client.crt": leaf.cert,
  };
  const digest = createHash("sha256").update(Object.values(files).join("")).digest("hex");
  const strayCa = own && isRandomSerial(old.serialNumber)
    ? trustedCas(authority).find((cert) => isSignedBy(old, { cert }))
    : undefined;
  return {
    files,
    state: {
      digest,
      issuer: fingerprintOf(signer.cert),
      trusts: trustedCas(authority).map(fingerprintOf),
      // Its CA may end sooner.
      untilMs: Math.min(...[leaf.cert, signer.cert].map((cert) => Date.parse(new X509Certificate(cert).validTo))),
    },
    stray: strayCa === undefined ? undefined : { issuer: fingerprintOf(strayCa), untilMs: Date.parse(old!.validTo) },
  };
}
