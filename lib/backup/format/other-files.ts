// deno-lint-ignore-file no-control-regex -- the marks of binary files have such bytes
// Names the files that people take for a snapshot.
import type { Buffer } from "node:buffer";
import { packingOf } from "./packing.ts";

/** Each is matched against the file's first bytes, in Latin-1. */
const KINDS: [RegExp, string][] = [
  [/^quorate journal \d/, "it is a segment of a journal; give the journal's location with --from"],
  [/^SQLite format 3/, "it is an SQLite database, such as kine's or k3s's state.db, and not etcd's"],
  [
    /^\s*-----BEGIN PGP|^[\x84\x85\x8c\xc1\xc3][^]{1,2}[\x03-\x06]/,
    "it is encrypted with OpenPGP, so gpg must decrypt it first",
  ],
  [/^(Salted__|U2FsdGVk)/, "it is encrypted with openssl, which must decrypt it first"],
  [/^\s*-----BEGIN /, "it is a certificate or a key in PEM, and not an etcd snapshot"],
  [/^AAAAAAAAAAAEAAAAAAAAAO3aDO0/, "it is a snapshot in base64, so base64 must decode it first"],
  // The first record of every log file is a checksum.
  [
    /^[\x04-\x0a]\0{6}[\0\x81-\x87]\x08\x04\x10/,
    "it is a file of etcd's write-ahead log, and the database is member/snap/db",
  ],
  // A checksum, and then raft's snapshot, in protobuf.
  [
    /^\x08[\x80-\xff]{0,4}[\0-\x7f]\x12/,
    "it is one of raft's .snap files, which hold no keys, and the database is member/snap/db",
  ],
  [/^\s*\{[^]*"createdAt"/, "it is a snapshot's record, and the snapshot is the file beside it"],
  [/^(\xef\xbb\xbf)?\s*</, "it is a page of HTML or XML, such as a failed download leaves, and not an etcd snapshot"],
  [/^[\s -~]+$/, "it is text, and not an etcd snapshot"],
  [/^\0+$/, "it starts with zeros, as after a copy that did not finish, and is not an etcd snapshot"],
];

export function describeOtherFile(head: Buffer): string {
  const packing = packingOf(head);
  if (packing) return `${packing} must unpack it first`;
  const text = head.toString("latin1");
  return KINDS.find(([pattern]) => pattern.test(text))?.[1] ?? "it is not an etcd snapshot";
}
