import { Cluster } from "../cluster/cluster.ts";
import { type Address, formatAddress } from "../core/endpoint.ts";
import { messageOf, QuorateError } from "../core/errors.ts";
import { shellWord } from "../core/text.ts";
import type { Access } from "../discovery/access.ts";
import { SUPERVISOR_PORTS } from "../discovery/k3s.ts";
import { type Logger, rateLimited } from "../sys/log.ts";
import { rest } from "../sys/time.ts";
import type { TlsFiles } from "../sys/tls-files.ts";
import { TlsReloader } from "../sys/tls-reloader.ts";
import { serveAdmin } from "./admin.ts";
import type { DetectorSettings } from "./detector.ts";
import { closeQuietly, Relay } from "./link.ts";
import { boundAddress, connectionCapacity, listenOn } from "./listen.ts";
import { Memory, startingState } from "./memory.ts";
import { Monitor } from "./monitor.ts";
import { resolvesToOwnAddress } from "./own-address.ts";
import { Pool } from "./pool.ts";
import { probeFor, type ProbeKind, speaksEtcd } from "./probes.ts";
import { Roster } from "./roster.ts";
import type { Balance } from "./routing.ts";
import { Server } from "./server.ts";
import { Serving } from "./serving.ts";
import { StateFolder } from "./state-folder.ts";
import type { ProxyState } from "./state.ts";
import { memberStatuses, type ProxyStatus } from "./status.ts";
import { followCluster } from "./sync.ts";

const CHORES_EVERY_MS = 1000;
const REDISCOVER_EVERY_MS = 10_000;
const LOG_BURST = 20;
const LOG_EVERY_MS = 3000;

export interface ProxySettings extends DetectorSettings {
  version: string;
  listen: Address[];
  adminListen?: Address;
  stateDir?: string;
  balance: Balance;
  static: boolean;
  probe: ProbeKind;
  supervisorPort?: number;
  supervisorTls: TlsFiles;
  maxConnections?: number;
  /** Asks the source of the first endpoints again. */
  rediscover?: () => Promise<Access>;
}

export interface RunningProxy {
  serving: Serving;
  /** Follows the cluster that the proxy serves, through removals and `adopt`. */
  cluster: Cluster;
  /** The same bounded log that the proxy writes to. */
  log: Logger;
  reloadTls(): Promise<void>;
  /** Stops accepting, and lets connections end for up to `timeoutMs`. `tasks` are those that still need the members. */
  stop(timeoutMs: number, tasks: Promise<unknown>): Promise<void>;
}

/** Resolves once the proxy listens. etcd need not be up. */
export async function startProxy(access: Access, settings: ProxySettings, plainLog: Logger): Promise<RunningProxy> {
  const log = rateLimited(plainLog, LOG_BURST, LOG_EVERY_MS);
  using opened = new DisposableStack();
  const listeners: Deno.Listener[] = [];
  for (const address of settings.listen) listeners.push(opened.adopt(await listenOn(address), closeQuietly));
  const listens = listeners.map(boundAddress);
  await refuseOwnEndpoints(access, listens);
  const folder = speaksEtcd(settings) && settings.stateDir !== undefined
    ? opened.use(new StateFolder(settings.stateDir, log))
    : undefined;
  await folder?.claim();
  const maxConnections = await connectionLimit(settings.maxConnections, log);

  const life = new AbortController();
  const accepting = new AbortController();
  const { signal } = life;
  const cluster = new Cluster(access);
  const { transport } = cluster;
  const pool = new Pool({ ...settings, transport, log });
  const state = startingState(await folder?.load(), access.clusterId, settings.static);
  const onChange = (): void => monitor.tickSoon();
  const follow = (next: ProxyState): void => {
    cluster.pinnedId = next.clusterId;
    cluster.remembered = pool.backends.map((backend) => backend.endpoint);
    if (!accepting.signal.aborted) folder?.save(next);
    onChange();
  };

  const adoptAdvice = (id: string): string =>
    (access.clusterId ?? id) !== id || !folder
      ? `if it is the restored cluster, restart with --cluster-id ${id}`
      : `if it is the restored cluster, run: quorate adopt ${id} --state-dir ${shellWord(folder.path)}`;
  const roster = new Roster({ pool, log, listens, first: access.endpoints, state, adoptAdvice, onChange: follow });
  const memory = folder && new Memory(folder, roster, access.clusterId);
  let { supervisor } = access;
  const vetting = { pool, roster, log, signal, listens, static: settings.static, onChange };
  const probe = probeFor(settings.probe, vetting, {
    port: settings.supervisorPort ?? supervisor?.port ??
      SUPERVISOR_PORTS[access.preset?.name === "rke2" ? "rke2" : "k3s"],
    ca: () => settings.supervisorTls.current.ca ?? supervisor?.ca,
  });
  const monitor: Monitor = new Monitor(pool, probe, log, signal);
  const relay = new Relay();
  const server = new Server({ pool, monitor, relay, log, maxConnections, signal: accepting.signal });
  const serving = new Serving({ pool, roster, relay, log, listens: listens.map(formatAddress), signal });
  const status = (): ProxyStatus => ({
    ready: !accepting.signal.aborted && pool.open && pool.answering().length > 0,
    clusterId: roster.clusterId ?? null,
    listens: serving.listens,
    failoverAfterMs: Math.round(pool.detector.thresholdMs),
    connections: server.connections,
    members: memberStatuses(pool),
  });

  const metrics = settings.adminListen &&
    new (await import("./metrics.ts")).ProxyMetrics(settings.version, maxConnections);
  const admin = metrics && await serveAdmin(settings.adminListen!, metrics, status);
  pool.observer = metrics;
  transport.observer = metrics?.calls;

  const reloaders = [access.tls, settings.supervisorTls].map((files) => new TlsReloader(files, log));
  const reloadTls = async (force: boolean): Promise<void> =>
    void await Promise.all(reloaders.map((each) => each.check(force)));
  const chores = async (): Promise<void> => {
    await reloadTls(false);
    // Once we stop, the folder may be the next proxy's.
    if (!accepting.signal.aborted) await memory?.save(await memory.takeAdoption());
  };
  const rediscover = async (): Promise<void> => {
    if (!settings.rediscover || pool.answering().length > 0) return;
    const found = await settings.rediscover();
    supervisor = found.supervisor ?? supervisor;
    if (found.endpoints.length > 0) roster.setFirstEndpoints(found.endpoints);
  };
  follow(state);
  await reloadTls(false);
  const adopted = await memory?.takeAdoption();
  log.info("listening", {
    listen: serving.listens.join(),
    admin: admin && formatAddress(admin.address),
    endpoints: access.endpoints.map(({ url }) => url).join(),
    from: access.source,
    cluster: roster.clusterId,
  });
  const tasks = [
    ...listeners.map((listener) => server.serve(listener)),
    serving.run(),
    // No client waits for this first write: a disk that stalls is a likely reason for the restart.
    Promise.resolve(memory?.save(adopted)).then(() => repeat(chores, CHORES_EVERY_MS, log, signal)),
    speaksEtcd(settings) && followCluster({ pool, roster, monitor, log, signal, static: settings.static }),
  ];
  // A look-up may be slow to end, and nothing depends on its result once we stop.
  repeat(rediscover, REDISCOVER_EVERY_MS, log, signal);
  const resources = opened.move();

  const stop = async (timeoutMs: number, others: Promise<unknown>): Promise<void> => {
    accepting.abort();
    for (const listener of listeners) closeQuietly(listener);
    await memory?.saveLast();
    resources.dispose();
    serving.release();
    log.info("stopping", { connections: server.connections });
    const endsAt = performance.now() + timeoutMs;
    while (server.connections > 0 && performance.now() < endsAt) await rest(10, signal);
    for (const backend of pool.backends) pool.cut(backend, "stopping");
    await others;
    life.abort();
    await admin?.close();
    cluster.close();
    for (const backend of pool.backends) backend.client.close();
    await Promise.all(tasks);
  };
  return { serving, cluster, log, reloadTls: () => reloadTls(true), stop };
}

async function refuseOwnEndpoints({ endpoints }: Access, listens: Address[]): Promise<void> {
  for (const { url, address } of endpoints) {
    if (!await resolvesToOwnAddress(address, listens)) continue;
    throw new QuorateError(
      "usage",
      `the endpoint ${url} is this proxy's own address; give a member's address, or another --listen`,
    );
  }
}

async function connectionLimit(wanted: number | undefined, log: Logger): Promise<number> {
  const capacity = await connectionCapacity();
  if (wanted !== undefined && wanted > capacity) {
    log.warn("the descriptor limit allows fewer clients than --max-connections; raise it (ulimit -n)", {
      limit: capacity,
    });
  }
  return Math.min(wanted ?? capacity, capacity);
}

async function repeat(chore: () => Promise<void>, everyMs: number, log: Logger, signal: AbortSignal): Promise<void> {
  while (await rest(everyMs, signal)) {
    await chore().catch((error) => log.warn("a periodic task failed", { reason: messageOf(error) }));
  }
}
