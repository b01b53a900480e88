import type { IResponseHeader } from "etcd3/lib/rpc.js";
import { hexId } from "../../core/member.ts";

/** Who answered. kine leaves the IDs at 0, and replies about members carry no revision. */
export interface Header {
  clusterId: string;
  memberId: string;
  revision: number;
  raftTerm: number;
}

export function toHeader(header: IResponseHeader | null): Header {
  return {
    clusterId: hexId(header?.cluster_id ?? 0),
    memberId: hexId(header?.member_id ?? 0),
    revision: Number(header?.revision ?? 0),
    raftTerm: Number(header?.raft_term ?? 0),
  };
}
