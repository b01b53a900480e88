import type { IMember } from "etcd3/lib/rpc.js";
import { decimalId, hexId, type Member } from "../core/member.ts";
import type { CallOptions, EtcdClient } from "./client.ts";
import { type Header, toHeader } from "./wire/header.ts";

export interface MemberList {
  header: Header;
  members: Member[];
}

function toMember(member: IMember): Member {
  return {
    id: hexId(member.ID),
    name: member.name,
    peerUrls: member.peerURLs,
    clientUrls: member.clientURLs,
    learner: member.isLearner,
    started: member.name !== "",
  };
}

/** The member's own copy, which needs no quorum. It is current if it is asked for after a linearizable read. */
export async function listMembers(client: EtcdClient, options: CallOptions): Promise<MemberList> {
  const reply = await client.rpc({ lazyLogin: true, ...options }).cluster.memberList({});
  return { header: toHeader(reply.header), members: reply.members.map(toMember) };
}

export async function requestAddition(
  client: EtcdClient,
  request: { peerUrls: string[]; learner: boolean },
  options: CallOptions,
): Promise<{ added: Member; members: Member[] }> {
  const reply = await client.rpc(options).cluster.memberAdd({ peerURLs: request.peerUrls, isLearner: request.learner });
  return { added: toMember(reply.member), members: reply.members.map(toMember) };
}

export async function requestPromotion(client: EtcdClient, id: string, options: CallOptions): Promise<void> {
  await client.rpc(options).cluster.memberPromote({ ID: decimalId(id) });
}

export async function requestUpdate(
  client: EtcdClient,
  { id, peerUrls }: Pick<Member, "id" | "peerUrls">,
  options: CallOptions,
): Promise<void> {
  await client.rpc(options).cluster.memberUpdate({ ID: decimalId(id), peerURLs: peerUrls });
}

export async function requestRemoval(client: EtcdClient, id: string, options: CallOptions): Promise<void> {
  await client.rpc(options).cluster.memberRemove({ ID: decimalId(id) });
}

/** `client` must reach the leader. Any other member refuses with "not leader". */
export async function moveLeader(client: EtcdClient, targetId: string, options: CallOptions): Promise<void> {
  await client.rpc(options).maintenance.moveLeader({ targetID: decimalId(targetId) });
}
