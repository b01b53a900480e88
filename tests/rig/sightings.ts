// What addresses might have said, for the tests of pure decisions about a cluster. Member "a" is at http://a:2379.
import { assembleView, type ClusterView, type Sighting } from "../../lib/cluster/view.ts";
import { parseEndpoint } from "../../lib/core/endpoint.ts";
import type { Member } from "../../lib/core/member.ts";
import type { EtcdClient } from "../../lib/etcd/client.ts";
import { EtcdError } from "../../lib/etcd/errors.ts";
import type { Status } from "../../lib/etcd/status.ts";

export interface Said extends Partial<Status> {
  /** The host that was dialled. Default: the member's own. */
  at?: string;
  cluster?: string;
  /** One letter a member; a capital is a learner. Default: "abc". */
  list?: string;
  /** Default: true. */
  up?: boolean;
}

function listed(letter: string): Member {
  const id = letter.toLowerCase();
  return { id, name: `m${id}`, peerUrls: [], clientUrls: [`http://${id}:2379`], learner: id !== letter, started: true };
}

export function dead(at: string): Sighting {
  const endpoint = parseEndpoint(at);
  const error = new EtcdError("unavailable", endpoint, "refused", "connection refused");
  return { client: { endpoint } as EtcdClient, first: true, settled: true, up: false, error };
}

export function answers(
  id: string,
  { at = id, cluster = "c1", list = "abc", up = true, ...said }: Said = {},
): Sighting {
  const { client } = dead(at);
  const header = { clusterId: cluster, memberId: id, revision: 1, raftTerm: 1 };
  const learner = list.includes(id.toUpperCase()) && id !== id.toUpperCase();
  const sizes = { dbSizeBytes: 100, dbSizeInUseBytes: 100, raftIndex: 9, raftAppliedIndex: 9, raftTerm: 1 };
  return {
    client,
    first: true,
    settled: true,
    up: up && !learner,
    readMs: 1,
    header,
    list: learner ? undefined : { header, members: [...list].map(listed) },
    status: { header, version: "3.5.30", leaderId: "a", learner, alarms: [], ...sizes, ...said },
    error: up ? undefined : new EtcdError("unavailable", client.endpoint, "timeout", "no answer"),
  };
}

export function viewOf(...sightings: Sighting[]): ClusterView {
  return assembleView(sightings, undefined);
}
