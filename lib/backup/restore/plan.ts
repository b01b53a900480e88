import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { parsePeerUrls, shareUrl } from "../../core/endpoint.ts";
import { QuorateError } from "../../core/errors.ts";
import { printable, quote, shellWord } from "../../core/text.ts";
import type { Peer } from "../format/contents.ts";

const MAX_ITEMS = 64;

export interface RestoreWishes {
  name?: string;
  peerUrls?: string[];
  initialCluster?: Peer[];
  initialClusterToken?: string;
}

export interface RestorePlan {
  self: Peer;
  members: Peer[];
  initialCluster: string;
  token: string;
  clusterId: string;
}

/** etcd's `name=URL,…`, where a name repeats for each of its URLs. The spelling is kept, since IDs derive from it. */
export function parseInitialCluster(text: string): Peer[] {
  const members = new Map<string, string[]>();
  const items = text.split(/[,\n]/).map((item) => item.trim()).filter(Boolean);
  if (items.length === 0 || items.length > MAX_ITEMS) {
    throw new QuorateError("usage", `give from 1 to ${MAX_ITEMS} items like m1=https://10.0.0.1:2380`);
  }
  for (const item of items) {
    const [, name, url] = /^([^=]*[^=\s])\s*=(.+)$/s.exec(item) ?? [];
    if (!name) throw new QuorateError("usage", `${quote(item)} is not like m1=https://10.0.0.1:2380`);
    members.set(name, [...members.get(name) ?? [], ...parsePeerUrls(url)]);
  }
  return [...members].map(([name, peerUrls]) => ({ name, peerUrls }));
}

/** The members of the restored cluster. A learner would come back as a voter, so it is left out. */
export function membersToRestore(known: Peer[], wishes: RestoreWishes): Peer[] {
  return wishes.initialCluster ??
    known.filter(({ name, learner }) => name !== "" && !learner).map(({ name, peerUrls }) => ({ name, peerUrls }));
}

/** etcd 3.5.1 to 3.5.19 never saved a promotion in the database, so a learner there may have long been a voter. */
export function refuseDoubtfulLearners(own: Peer[]): void {
  const started = own.filter(({ name }) => name !== "");
  const learners = started.filter(({ learner }) => learner).map(({ name }) => printable(name));
  if (learners.length === 0) return;
  const doubt = `the snapshot has no record, and calls ${learners.join(", ")} a learner, which may be out of date`;
  const all = shellWord(formatInitialCluster(started));
  throw new QuorateError("refused", `${doubt}; name the voters, as in --initial-cluster ${all}`);
}

function formatInitialCluster(members: Peer[]): string {
  return members.flatMap(({ name, peerUrls }) => peerUrls.map((url) => `${name}=${url}`)).join(",");
}

/** `localName` is the member that seems to be this node's. The new IDs derive from `seed`. */
export function planRestore(
  listed: Peer[],
  wishes: RestoreWishes,
  localName: string | undefined,
  seed: string,
): RestorePlan {
  const { peerUrls } = wishes;
  const name = wishes.name ?? listed.find((member) => shareUrl(member.peerUrls, peerUrls ?? []))?.name ??
    (listed.length === 1 ? listed[0].name : localName);
  const names = listed.map((member) => printable(member.name)).sort().join(", ") || "nobody";
  if (name === undefined) {
    throw new QuorateError("usage", `cannot tell which member this node is; give --name, one of ${names}`);
  }
  const current = listed.find((member) => member.name === name);
  if (!current && !(peerUrls && !wishes.initialCluster && listed.length <= 1)) {
    const remedy = wishes.initialCluster ? "add it there" : "for other members, give --initial-cluster too";
    const where = wishes.initialCluster ? "--initial-cluster" : "the snapshot's member list";
    throw new QuorateError("usage", `${quote(name)} is not in ${where}, which has ${names}; ${remedy}`);
  }
  const self = { name, peerUrls: peerUrls ?? current!.peerUrls };
  if (wishes.initialCluster && String(self.peerUrls.toSorted()) !== String(current!.peerUrls.toSorted())) {
    throw new QuorateError("usage", `--peer-urls differs from what --initial-cluster has for ${quote(name)}`);
  }
  const members = [self, ...current ? listed.filter((member) => member !== current) : []]
    .sort((a, b) => a.name < b.name ? -1 : 1);
  requireDistinct(members);
  const token = wishes.initialClusterToken ?? `quorate-${seed}`;
  const initialCluster = formatInitialCluster(members);
  return { self, members, initialCluster, token, clusterId: derivedClusterId(members, token) };
}

function requireDistinct(members: Peer[]): void {
  for (const [index, { name, peerUrls }] of members.entries()) {
    const twin = members.slice(0, index).find((other) => other.name === name || shareUrl(other.peerUrls, peerUrls));
    const problem = twin
      ? `${quote(twin.name)} and ${quote(name)} have the same name or peer URL`
      : /[,=]/.test(name) && `the name ${quote(name)} has a comma or an equals sign`;
    if (problem) {
      throw new QuorateError("usage", `${problem}; give --initial-cluster with the members as they shall be`);
    }
  }
}

/** As etcd derives it: a member's ID from its sorted peer URLs and the token, the cluster's from the sorted IDs. */
export function derivedClusterId(members: Peer[], token: string): string {
  const id = (data: string | Buffer): Buffer => createHash("sha1").update(data).digest().subarray(0, 8);
  const memberIds = members.map(({ peerUrls }) => id(peerUrls.toSorted().join("") + token)).sort(Buffer.compare);
  return id(Buffer.concat(memberIds)).readBigUInt64BE().toString(16);
}
