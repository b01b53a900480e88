// Finds what a reset starts from, with any sound copy of the cluster's CA.
import { Buffer } from "node:buffer";
import { X509Certificate } from "node:crypto";
import { type Contents, readContents } from "../../../backup/format/contents.ts";
import { fileSource } from "../../../backup/format/source.ts";
import { Past } from "../../../backup/past.ts";
import { isKind, messageOf, QuorateError } from "../../../core/errors.ts";
import type { Member } from "../../../core/member.ts";
import { quote } from "../../../core/text.ts";
import { formatTime } from "../../../core/units.ts";
import { tokenIdOf } from "../../../discovery/sources/node-token.ts";
import { subjectOfCertificate } from "../../../net/pem.ts";
import type { Authority } from "../../rules/authority.ts";
import { needsLaterToken } from "../../pki/authority.ts";
import { openBackupAuthority } from "../../pki/backup-copy.ts";
import type { KnownNode } from "../../local/known-node.ts";
import { NODE_ENTRY_FORMAT, NODES_PREFIX } from "../../state/entries.ts";
import type { ResetOptions } from "./options.ts";

/** The flags that chose the moment have been used up. */
const AS_IT_IS = { revision: undefined };

/** What the new cluster is made from. */
export interface Origin {
  authority: Authority;
  members: Member[];
  /** Tells a rerun from another reset. */
  request: string;
  /** The ID of the old token, if that has opened the CA. */
  retires?: string;
  /** What a backup holds. */
  contents?: Contents;
}

export async function originOnDisk(node: KnownNode, told: Authority[], options: ResetOptions): Promise<Origin> {
  const { store, members } = node;
  const otherCopy = async (): Promise<Authority | undefined> => {
    const owner = await store.dataOwner();
    return told.find(({ clusterId }) => clusterId === owner?.clusterId);
  };
  const authority = await store.hasData() ? node.authority ?? await otherCopy() : undefined;
  if (authority) return { authority, members, request: options.lost.toSorted().join() };
  throw new QuorateError("refused", "this node has no data to start from; reset one that has, or give --snapshot");
}

/** Of the data that the node has now, or 0 if that cannot be read. */
export async function ownRevision({ store }: KnownNode): Promise<number> {
  try {
    using file = await Deno.open(store.pathOf("database"));
    return (await readContents(await fileSource(file))).revision;
  } catch {
    return 0;
  }
}

/** `told` are the other nodes' copies of the CA. */
export async function originInBackup(
  node: KnownNode,
  { store, name }: NonNullable<ResetOptions["backup"]>,
  told: Authority[],
  options: ResetOptions,
): Promise<Origin> {
  await using past = await Past.inSnapshot(store, name, { ...options, ...AS_IT_IS });
  const { record, contents, sha256, createdMs } = past.base.snapshot;
  const place = options.builtRecord ? "that moment" : past.base.snapshot.place;
  const inBackup = await openBackupAuthority(past, node.token, place).catch((error: Error) => error);
  const current = inBackup && !(inBackup instanceof Error)
    ? inBackup
    : await copyOfSameCluster(past, [...node.authority ? [node.authority] : [], ...told]);
  const { oldToken } = options;
  const authority = current ?? (oldToken === undefined ? undefined : await openBackupAuthority(past, oldToken, place));
  if (!authority && isKind(inBackup, "denied") && !needsLaterToken(inBackup)) {
    const remedy = "if the cluster has changed its token since, give that one as --old-token-file";
    throw new QuorateError("denied", `${messageOf(inBackup)}; ${remedy}`);
  }
  if (!authority) {
    throw inBackup ?? new QuorateError(
      "refused",
      `${place} is not of managed nodes, for it holds no CA; use "quorate snapshot restore"`,
    );
  }
  if (current && current !== inBackup) {
    options.log.warn(`${place} holds no sound copy of the CA that this token opens, so a node's own is used`);
  }
  const ca = subjectOfCertificate(new X509Certificate(authority.ca.cert));
  options.log.info(
    `${place} has revision ${contents.revision}, from ${formatTime(createdMs)}, and the CA ${quote(ca)}`,
  );
  const listed = (record?.members ?? contents.members).map((peer) => ({
    id: "",
    clientUrls: [],
    learner: false,
    started: true,
    ...peer,
  }));
  const later = node.authority && isOrSucceeds(node.authority, authority.clusterId);
  return {
    authority,
    members: later && node.members.length > 0 ? node.members : listed,
    request: sha256,
    contents,
    retires: current ? undefined : tokenIdOf(oldToken!),
  };
}

function isOrSucceeds({ clusterId, succeeds }: Authority, id: string): boolean {
  return clusterId === id || succeeds.includes(id);
}

/** One that is surely of the backup's cluster, by the backup's record or by the nodes' entries in it. */
async function copyOfSameCluster(past: Past, copies: Authority[]): Promise<Authority | undefined> {
  const ids = past.base.snapshot.record ? [past.base.snapshot.record.clusterId] : [];
  for await (const { kvs } of ids.length > 0 ? [] : past.scan(Buffer.from(NODES_PREFIX))) {
    ids.push(...kvs.flatMap(({ value }) => NODE_ENTRY_FORMAT.tryDecode(value)?.clusterId ?? []));
  }
  return copies.find((copy) => ids.some((id) => isOrSucceeds(copy, id)));
}
