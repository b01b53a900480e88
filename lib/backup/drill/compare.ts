// Whether a restored etcd has what the live cluster had at the backup's revision.
import { Buffer } from "node:buffer";
import type { Cluster } from "../../cluster/cluster.ts";
import { scanPrefix } from "../../cluster/scan.ts";
import { QuorateError } from "../../core/errors.ts";
import { printable, quote } from "../../core/text.ts";
import { authStatusAsker, type AuthVersion, describeAccess } from "../../etcd/auth.ts";
import type { KeyValue } from "../../etcd/kv.ts";
import { grantedTtl } from "../../etcd/lease.ts";

const AT_ONCE = 32;

/** A cluster, and its revision that has the backup's keys. */
export interface Side {
  cluster: Cluster;
  revision: number;
}

/** Each is valid until the next is asked for. */
async function* keysOf({ cluster, revision }: Side): AsyncGenerator<KeyValue, undefined> {
  for await (const { kvs } of scanPrefix(cluster, Buffer.alloc(0), { revision })) yield* kvs;
}

function differs(what: string): QuorateError {
  const message = `the restored cluster is not what the live one was: ${what}`;
  return new QuorateError("failed", `${message}; save a new backup, and run "quorate doctor --hash"`, {
    details: { problem: "differs" },
  });
}

function isSame(a: KeyValue, b: KeyValue): boolean {
  return a.value.equals(b.value) && a.createRevision === b.createRevision && a.modRevision === b.modRevision &&
    a.version === b.version && a.lease === b.lease;
}

/** Reads every key of the restored etcd, and throws at the first difference from `live`, if that is given. */
export async function compareKeys(
  restored: Side,
  live: Side | undefined,
): Promise<{ keys: number; leases: Set<string> }> {
  const found = { keys: 0, leases: new Set<string>() };
  const wanted = live && keysOf(live);
  const name = ({ key }: KeyValue): string => `the key ${quote(key.toString())}`;
  for await (const kv of keysOf(restored)) {
    found.keys++;
    if (kv.lease) found.leases.add(kv.lease);
    if (!wanted) continue;
    const other = (await wanted.next()).value;
    const order = other ? kv.key.compare(other.key) : -1;
    if (order !== 0) throw differs(order < 0 ? `it has ${name(kv)}, and should not` : `it lacks ${name(other!)}`);
    if (!isSame(kv, other!)) throw differs(`${name(kv)} differs`);
  }
  const left = (await wanted?.next())?.value;
  if (left) throw differs(`it lacks ${name(left)}`);
  return found;
}

/** A lease that has ended on either side since cannot be compared. Gives how many were. */
export async function compareLeases(restored: Cluster, live: Cluster, ids: string[]): Promise<number> {
  const ttlIn = (cluster: Cluster, id: string): Promise<number | undefined> =>
    cluster.call((client) => grantedTtl(client, id, cluster.signal));
  let compared = 0;
  for (let next = 0; next < ids.length; next += AT_ONCE) {
    await Promise.all(
      ids.slice(next, next + AT_ONCE).map(async (id) => {
        const [got, wanted] = await Promise.all([ttlIn(restored, id), ttlIn(live, id)]);
        if (got === undefined || wanted === undefined) return;
        if (got !== wanted) {
          throw differs(`the lease ${BigInt(id).toString(16)} has a TTL of ${got} s, and not ${wanted} s`);
        }
        compared++;
      }),
    );
  }
  return compared;
}

/** False if the live cluster's have changed since the backup, which has this `version` of them. */
export async function compareUsers(restored: Cluster, live: Cluster, version: AuthVersion): Promise<boolean> {
  const { signal, view: { members } } = live;
  const ask = await authStatusAsker(live.anyClient(), members.map(({ status }) => status?.version), signal);
  const isUnchanged = async (): Promise<boolean> => (await ask({ signal }))?.version === version;
  if (!await isUnchanged()) return false;
  const [got, wanted] = await Promise.all(
    [restored, live].map((cluster) => cluster.call((client) => describeAccess(client, cluster.longCall))),
  );
  const [odd] = new Set(got).symmetricDifference(new Set(wanted));
  if (!await isUnchanged()) return false;
  if (odd) throw differs(`only one of them has ${printable(odd)}`);
  return true;
}
