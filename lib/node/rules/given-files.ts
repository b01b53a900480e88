// The certificate files that somebody else renews, in place of the node's own.
import { QuorateError } from "../../core/errors.ts";
import type { TlsPaths } from "../../net/tls-files.ts";
import { etcdArgNames, GIVEN_FILE_FLAGS, valuesOfFlag } from "./flags.ts";

/** A side with no files speaks plain HTTP, unless etcd makes its peers' certificates by itself. */
export interface GivenFiles {
  member?: TlsPaths;
  peer?: TlsPaths;
  peerAutoTls: boolean;
  insecure: boolean;
}

/** etcd's options that only a node with such files may be given. */
export const TLS_OPTIONS = /^((peer-)?((client-)?(cert|key)-file|trusted-ca-file|auto-tls)|peer-cert-allowed-.*)$/;
/** Those that go by the certificates of another CA too. */
const ABOUT_CA = /crl-file$|^client-cert-allowed-hostname$/;

export const NEEDS_GIVEN_FILES =
  "the nodes do not sign this cluster's certificates; give --member-cert and the rest, or --insecure-http, " +
  'as "quorate node settings" shows them on another node';
export const NEEDS_NO_FILES =
  "the nodes sign this cluster's certificates; leave out --member-cert, --peer-cert, their keys and CAs, " +
  "and --insecure-http";

/** Nothing, for a node that signs its own. */
export function givenFilesIn(flags: string[]): GivenFiles | undefined {
  const pathsOf = (side: string): TlsPaths | undefined => {
    const [cert, key, cacert] = ["cert", "key", "cacert"].map((part) => valuesOfFlag(flags, `--${side}-${part}`)[0]);
    if ((cert ?? key ?? cacert) === undefined) return undefined;
    if (cert !== undefined && key !== undefined) return { cert, key, cacert };
    throw new QuorateError("usage", `give both --${side}-cert and --${side}-key`);
  };
  const [member, peer] = [pathsOf("member"), pathsOf("peer")];
  const insecure = valuesOfFlag(flags, "--insecure-http").length > 0;
  if (!member && !insecure) {
    if (!peer) return undefined;
    throw new QuorateError("usage", "--peer-cert needs --member-cert, or for clients with no TLS --insecure-http");
  }
  const peerAutoTls = valuesOfFlag(flags, "--etcd-arg").some((arg) => /^--peer-auto-tls(=(1|t|true))?$/i.test(arg));
  return { member, peer: peer ?? (insecure || peerAutoTls ? undefined : member), peerAutoTls, insecure };
}

export function sidesWithTls(given: GivenFiles | undefined): { client: boolean; peer: boolean } {
  return { client: !given || !!given.member, peer: !given || !!given.peer || given.peerAutoTls };
}

/** Why this node could not follow a change to the nodes' own CA. */
export function whyKeepsFiles({ member, peer }: GivenFiles, etcdArgs: string[]): string | undefined {
  if (!member || !peer) return "it has no certificates for its clients or for its peers";
  if (!member.cacert || !peer.cacert) return "it lacks --member-cacert or --peer-cacert";
  const option = etcdArgNames(etcdArgs).find((name) => TLS_OPTIONS.test(name) || ABOUT_CA.test(name));
  return option && `it has etcd's --${option}; take that out of its --etcd-arg`;
}

export function givenPathsIn(flags: string[]): string[] {
  return GIVEN_FILE_FLAGS.filter((flag) => flag !== "--insecure-http").flatMap((flag) => valuesOfFlag(flags, flag));
}
