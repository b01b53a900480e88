// Reads the certificate files that somebody else renews.
import { X509Certificate } from "node:crypto";
import { mayBeClient } from "../../net/pem.ts";
import { loadTlsFiles, type TlsMaterial } from "../../net/tls-files.ts";
import type { GivenFiles } from "../rules/given-files.ts";

export interface GivenTls {
  member: TlsMaterial;
  peer: TlsMaterial;
  /** What the node shows etcd's client port, and trusts there. */
  asClient: TlsMaterial;
}

export async function loadGivenTls(files: GivenFiles): Promise<GivenTls> {
  const [member, peer] = [await loadTlsFiles(files.member ?? {}), await loadTlsFiles(files.peer ?? {})];
  const pair = member.cert && [member, peer].find(({ cert }) => cert && mayBeClient(new X509Certificate(cert)));
  return { member, peer, asClient: { ca: member.ca, ...pair && { cert: pair.cert, key: pair.key } } };
}
