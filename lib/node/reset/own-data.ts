// Makes a snapshot of a member that has lost its quorum, with the writes that only its log holds.
import { cp } from "node:fs/promises";
import { exportSnapshot } from "../../backup/save/export.ts";
import { requireRoom } from "../../backup/store/writable.ts";
import { Cluster } from "../../cluster/cluster.ts";
import { endpointAt } from "../../core/endpoint.ts";
import { QuorateError } from "../../core/errors.ts";
import type { Reporting } from "../../sys/log.ts";
import { scope } from "../../sys/time.ts";
import { NodeChild } from "../child.ts";
import { type LocalNode, passingAccess } from "../state/local-node.ts";
import { etcdTlsArgs } from "../member/etcd.ts";
import { RESET_STAGING } from "./swap.ts";

// The copy, its snapshot and the restored data, and two files of 64 MB in each log.
const COPIES = 3;
const LOG_BYTES = 300e6;
const RECOVERY = { usesReserve: true };

/** The copy cannot disturb other members: it has no certificate for their peer ports. Gives the snapshot's path. */
export async function snapshotOwnData(node: LocalNode, reporting: Reporting): Promise<string> {
  const { folder, settings } = node;
  const [copy, snapshot] = ["copy", "own.db"].map((name) => `${RESET_STAGING}/${name}`);
  await requireRoom(
    folder.path,
    COPIES * (await Deno.stat(folder.at("etcd/member/snap/db"))).size + LOG_BYTES,
    RECOVERY,
  );
  await cp(folder.dataDir, folder.at(copy), { recursive: true });
  await folder.handOver(copy, await folder.owner());
  await node.renewCertificates();
  const endpoint = endpointAt({ transport: "tcp", hostname: "127.0.0.1", port: unusedPort() }, true);
  const args = [
    `--name=${settings.name}`,
    `--data-dir=${folder.at(copy)}`,
    "--force-new-cluster",
    `--listen-client-urls=${endpoint.url}`,
    `--advertise-client-urls=${endpoint.url}`,
    "--listen-peer-urls=unix://peers:0",
    ...etcdTlsArgs("", folder.path),
    "--logger=zap",
    ...settings.etcdArgs.filter((arg) => /^--(quota-backend-bytes|max-request-bytes)=/.test(arg)),
  ];
  const passOn = (line: string): void => reporting.log.debug(line.trim());
  await using etcd = await NodeChild.start(settings.program, args, { folder, passOn, cwd: folder.at(copy) });
  using life = scope(reporting.signal);
  const { signal } = life;
  etcd.ended.then((how) =>
    life.abort(new QuorateError("failed", `etcd ${how}, on a copy of the data; try --snapshot`))
  );
  using cluster = new Cluster(await passingAccess(node.authority!, [endpoint]), { signal, log: reporting.log });
  await cluster.until((view) => view);
  const plain = { base: "reset", node: settings.name, compress: false, allowStale: false, dryRun: false };
  await exportSnapshot(cluster, folder.at(snapshot), {
    ...reporting,
    ...plain,
    ...RECOVERY,
    signal,
    tempDir: folder.path,
  });
  return folder.at(snapshot);
}

function unusedPort(): number {
  using listener = Deno.listen({ hostname: "127.0.0.1", port: 0 });
  return listener.addr.port;
}
