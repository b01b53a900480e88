// Makes a snapshot of a member that has lost its quorum, with the writes that only its log holds.
import { cp, readdir } from "node:fs/promises";
import { basename, join } from "node:path";
import { exportSnapshot } from "../../../backup/save/export.ts";
import { requireRoom } from "../../../backup/store/writable.ts";
import { Cluster } from "../../../cluster/cluster.ts";
import { endpointAt } from "../../../core/endpoint.ts";
import { QuorateError } from "../../../core/errors.ts";
import { commitWholeLog } from "../../../etcd/wal-checksums.ts";
import { walFiles } from "../../../etcd/wal.ts";
import { TlsFiles } from "../../../net/tls-files.ts";
import { writeAtomic } from "../../../sys/files.ts";
import type { Reporting } from "../../../sys/log.ts";
import { scope } from "../../../sys/time.ts";
import type { KnownNode } from "../../local/known-node.ts";
import { accessWith } from "../../pki/access.ts";
import { newAuthority } from "../../pki/authority.ts";
import { currentLeaf, ephemeralTls } from "../../pki/leaves.ts";
import { NodeChild } from "../../process/child.ts";
import { etcdTlsArgs } from "../../settings/etcd-args.ts";
import type { StoreWriter } from "../../state/writer.ts";

// The copy, its snapshot and the restored data, and two files of 64 MB in each log.
const COPIES = 3;
const LOG_BYTES = 300e6;
const LEAF_MS = 86_400_000;
const RECOVERY = { usesReserve: true };

/** The copy cannot disturb other members: it has no certificate for their peer ports. Gives the snapshot's path. */
export async function snapshotOwnData(
  { store, settings }: KnownNode,
  { writer, clusterId, staging, program }: {
    writer: StoreWriter;
    clusterId: string;
    staging: string;
    program: string;
  },
  reporting: Reporting,
): Promise<string> {
  const [copy, snapshot] = ["copy", "own.db"].map((name) => join(staging, name));
  await requireRoom(staging, COPIES * (await Deno.stat(store.pathOf("database"))).size + LOG_BYTES, RECOVERY);
  await cp(store.pathOf("member"), join(copy, "member"), { recursive: true });
  if (store.walDisk.isLink()) {
    await Deno.mkdir(join(copy, "member/wal"), { recursive: true });
    for (const file of await walFiles(store.pathOf("wal"))) await cp(file, join(copy, "member/wal", basename(file)));
  }
  await refuseLinks(join(copy, "member"));
  // With a CA of its own, it lets in nobody but us, and needs neither given files nor a password.
  const authority = await newAuthority(clusterId, { opened: false });
  const pair = await currentLeaf({}, { hosts: ["127.0.0.1"], lifetimeMs: LEAF_MS }, authority.ca);
  const [cacert, both] = ["ca.crt", "member.pem"].map((name) => join(copy, name));
  for (const [path, text] of [[cacert, authority.ca.cert], [both, pair.cert + pair.key]]) await writeAtomic(path, text);
  await writer.staging.handOver();
  await commitWholeLog(join(copy, "member/wal"), (await store.owner())?.uid ?? undefined);
  const endpoint = endpointAt({ transport: "tcp", hostname: "127.0.0.1", port: unusedPort() }, true);
  const args = [
    `--name=${settings.name}`,
    `--data-dir=${copy}`,
    "--force-new-cluster",
    `--listen-client-urls=${endpoint.url}`,
    `--advertise-client-urls=${endpoint.url}`,
    "--listen-peer-urls=unix://peers:0",
    ...etcdTlsArgs("", { cacert, cert: both, key: both }),
    "--logger=zap",
    ...settings.etcdArgs.filter((arg) => /^--(quota-backend-bytes|max-request-bytes)=/.test(arg)),
  ];
  const passOn = (line: string): void => reporting.log.debug(line.trim());
  await using etcd = await NodeChild.start(store, { program, args, cwd: copy }, { passOn });
  using life = scope(reporting.signal);
  const { signal } = life;
  etcd.ended.then((how) =>
    life.abort(new QuorateError("failed", `etcd ${how}, on a copy of the data; try --snapshot`))
  );
  const tls = new TlsFiles({}, await ephemeralTls(authority));
  using cluster = new Cluster(accessWith({ tls, clusterId }, [endpoint]), { signal, log: reporting.log });
  await cluster.until((view) => view);
  const plain = { base: "reset", node: settings.name, compress: false, allowStale: false, dryRun: false };
  await exportSnapshot(cluster, snapshot, {
    ...reporting,
    ...plain,
    ...RECOVERY,
    signal,
    tempDir: staging,
  });
  await etcd.stop();
  await Deno.remove(copy, { recursive: true });
  return snapshot;
}

/** Through a link, the work on the copy would change the original. */
async function refuseLinks(member: string): Promise<void> {
  const inside = await readdir(member, { recursive: true }) as string[];
  for (const name of ["", ...inside]) {
    if (!(await Deno.lstat(join(member, name))).isSymlink) continue;
    throw new QuorateError(
      "refused",
      `etcd's ${join("member", name)} is a link; put what it leads to in its place, or give --snapshot`,
    );
  }
}

function unusedPort(): number {
  using listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  return listener.addr.port;
}
