import { Cluster, transportFor } from "../cluster/cluster.ts";
import { type Address, formatAddress, type UnixAddress } from "../core/endpoint.ts";
import { messageOf } from "../core/errors.ts";
import type { Access } from "../discovery/access.ts";
import { SUPERVISOR_PORTS } from "../discovery/presets/k3s.ts";
import { type TlsFiles, TlsReloader } from "../net/tls-files.ts";
import { type Logger, rateLimited } from "../sys/log.ts";
import { sleep, sleepUnlessAborted, tidyUp } from "../sys/time.ts";
import { type Admin, serveAdmin } from "./admin/admin.ts";
import type { ProxyMetrics } from "./admin/metrics.ts";
import { addressStatuses, type ProxyStatus } from "./admin/status.ts";
import { Drainer } from "./drain/drainer.ts";
import { keepNearest } from "./drain/go-back.ts";
import { moveClients } from "./drain/move-clients.ts";
import type { DetectorSettings } from "./failover/detector.ts";
import type { Balance } from "./failover/routing.ts";
import { followCluster } from "./identity/follow-cluster.ts";
import { Roster } from "./identity/roster.ts";
import { StateFolder } from "./identity/state-folder.ts";
import { adoptAdvice, startingState, StateKeeper } from "./identity/state-keeper.ts";
import type { ProxyState } from "./identity/state.ts";
import { boundAddress, connectionLimit, listenOn, listenPlain, refuseOwnEndpoints } from "./listen.ts";
import type { BackendEvents } from "./pool/backend.ts";
import { Monitor } from "./pool/monitor.ts";
import { Pool } from "./pool/pool.ts";
import { measureDistance, PING_EVERY_MS } from "./probe/distance.ts";
import { FreshHandshakes } from "./probe/fresh-handshake.ts";
import { probeFor, type ProbeKind, speaksEtcd } from "./probe/probes.ts";
import { closeQuietly, Relay } from "./relay/relay.ts";
import { Server } from "./server.ts";

const FILES_EVERY_MS = 1000;
const REDISCOVER_EVERY_MS = 10_000;
const HANDSHAKES_EVERY_MS = 2000;
const LOG_BURST = 20;
const LOG_EVERY_MS = 3000;

export interface ProxySettings extends DetectorSettings {
  version: string;
  listen: Address[];
  plainListen: UnixAddress[];
  plainGid?: number;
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

/** What must be had from the operating system before the parts can be joined. */
interface Resources {
  /** Those of `--listen`, and then the plain ones. */
  listeners: Deno.Listener[];
  listens: Address[];
  folder?: StateFolder;
  saved?: ProxyState;
  maxConnections: number;
  metrics?: ProxyMetrics;
}

/** Resolves once the proxy listens. etcd need not be up. */
export async function startProxy(access: Access, settings: ProxySettings, plainLog: Logger): Promise<RunningProxy> {
  const log = rateLimited(plainLog, LOG_BURST, LOG_EVERY_MS);
  using opened = new DisposableStack();
  const listeners: Deno.Listener[] = [];
  for (const address of settings.listen) listeners.push(opened.adopt(await listenOn(address), closeQuietly));
  for (const address of settings.plainListen) {
    listeners.push(opened.adopt(await listenPlain(address, settings.plainGid), closeQuietly));
  }
  const listens = listeners.map(boundAddress);
  await refuseOwnEndpoints(access, listens);
  const folder = speaksEtcd(settings) && settings.stateDir !== undefined
    ? opened.use(new StateFolder(settings.stateDir, log))
    : undefined;
  await folder?.claim();
  const maxConnections = await connectionLimit(settings.maxConnections, log);
  const metrics = settings.adminListen &&
    new (await import("./admin/metrics.ts")).ProxyMetrics(settings.version, maxConnections);
  const held = { listeners, listens, folder, saved: await folder?.load(), maxConnections, metrics };
  const proxy = new RunningProxy(access, settings, held, log);
  await proxy.start();
  opened.move();
  return proxy;
}

export class RunningProxy {
  readonly drainer: Drainer;
  readonly #life = new AbortController();
  readonly #accepting = new AbortController();
  /** A closed listener keeps its port until its pending accept has ended. */
  #acceptors: Promise<void>[] = [];
  readonly #pool: Pool;
  readonly #roster: Roster;
  readonly #monitor: Monitor;
  readonly #server: Server;
  readonly #keeper?: StateKeeper;
  readonly #reloaders: TlsReloader[];
  #supervisor: Access["supervisor"];
  #admin?: Admin;

  /** `log` is bounded. */
  constructor(
    readonly access: Access,
    readonly settings: ProxySettings,
    readonly held: Resources,
    readonly log: Logger,
  ) {
    const { signal } = this.#life;
    const { listens, folder, metrics, maxConnections } = held;
    const transport = { ...transportFor(access), observer: metrics?.calls };
    const events: BackendEvents = {
      waiting: (now) => this.#monitor.clientWaits(now),
      handshakeEnded: (...what) => this.#monitor.handshakeEnded(...what),
    };
    const pool = this.#pool = new Pool({
      ...settings,
      speaksEtcd: speaksEtcd(settings),
      transport,
      log,
      observer: metrics,
      events,
    });
    const onChange = (): void => this.#monitor.tickSoon();
    const roster = this.#roster = new Roster({
      pool,
      log,
      listens,
      first: access.endpoints,
      state: startingState(held.saved, access.clusterId, settings.static),
      adoptAdvice: (id) => adoptAdvice(id, access.clusterId, folder),
      onChange: () => void (this.#keeper?.save(), onChange()),
    });
    this.#keeper = folder && new StateKeeper(folder, roster, access.clusterId);
    this.#supervisor = access.supervisor;
    const probe = probeFor(settings.probe, { pool, roster, log, signal, listens, static: settings.static, onChange }, {
      port: settings.supervisorPort ?? access.supervisor?.port ??
        SUPERVISOR_PORTS[access.preset?.name === "rke2" ? "rke2" : "k3s"],
      ca: () => settings.supervisorTls.current.ca ?? this.#supervisor?.ca,
    });
    const monitor = this.#monitor = new Monitor(pool, probe, log, signal);
    const relay = new Relay();
    this.#server = new Server({ pool, monitor, relay, log, maxConnections, signal: this.#accepting.signal });
    this.drainer = new Drainer({ pool, roster, relay, log, listens: listens.map(formatAddress), signal, onChange });
    this.#reloaders = [access.tls, settings.supervisorTls].map((files) => new TlsReloader(files, log));
  }

  async start(): Promise<void> {
    const { access, settings, held: { listeners, metrics }, log } = this;
    const { signal } = this.#life;
    this.#admin = metrics && await serveAdmin(settings.adminListen!, metrics, () => this.#status());
    this.#monitor.tickSoon();
    await this.reloadTls(false);
    await this.#keeper?.takeAdoption();
    log.info("listening", {
      listen: this.drainer.listens.join(),
      admin: this.#admin && formatAddress(this.#admin.address),
      endpoints: access.endpoints.map(({ url }) => url).join(),
      from: access.source,
      cluster: this.#roster.clusterId,
    });
    // None of these rejects, and a stop waits for none: each may be stuck on a disk or a look-up.
    this.#acceptors = listeners.map((listener, index) => this.#server.serve(listener, index >= settings.listen.length));
    this.drainer.run();
    this.#keeper?.save();
    this.#repeat(FILES_EVERY_MS, async () => {
      await this.reloadTls(false);
      await this.#keeper?.takeAdoption();
      await this.#keeper?.save();
    });
    this.#repeat(REDISCOVER_EVERY_MS, () => this.#rediscover());
    if (settings.balance === "nearest") keepNearest(this.#pool, this.drainer, log, signal);
    if (!speaksEtcd(settings)) return this.drainer.admitClients();
    const handshakes = new FreshHandshakes(this.#pool, signal);
    this.#repeat(HANDSHAKES_EVERY_MS, () => handshakes.check());
    this.#repeat(PING_EVERY_MS, async () => {
      await Promise.all(this.#pool.answering().map((backend) => measureDistance(backend, signal)));
    });
    followCluster({
      pool: this.#pool,
      roster: this.#roster,
      monitor: this.#monitor,
      log,
      signal,
      static: settings.static,
    });
  }

  /** A door to the cluster that the proxy serves now, through removals and `adopt`. The caller closes it. */
  connect(signal: AbortSignal): Cluster {
    const { backends, options: { transport } } = this.#pool;
    const remembered = backends.map(({ endpoint }) => endpoint);
    return new Cluster(this.access, {
      signal,
      log: this.log,
      transport,
      clusterId: this.#roster.clusterId,
      remembered,
    });
  }

  async reloadTls(force: boolean = true): Promise<void> {
    await Promise.all(this.#reloaders.map((each) => each.check(force)));
  }

  /** Stops accepting, and lets calls end for up to `timeoutMs`. `tasks` are those that still need the members. */
  async stop(timeoutMs: number, tasks: Promise<unknown>): Promise<void> {
    const pool = this.#pool;
    this.#accepting.abort();
    for (const listener of this.held.listeners) closeQuietly(listener);
    this.drainer.release();
    this.log.info("stopping", { connections: this.#server.connections });
    const clientsGone = this.#seeClientsOut(performance.now() + timeoutMs);
    await this.#keeper?.close();
    this.held.folder?.[Symbol.dispose]();
    await clientsGone;
    await tidyUp(() => Promise.all([tasks, this.#admin?.close(), ...this.#acceptors]));
    this.#life.abort();
    for (const backend of pool.backends) backend.client.close();
  }

  /** Of another service's connections we know nothing, so they get all the time. */
  async #seeClientsOut(endsAt: number): Promise<void> {
    const pool = this.#pool;
    const move = { member: "pauses", reason: "stopping", links: () => pool.links() } as const;
    const { relay } = this.#server.options;
    while (this.#server.connections + relay.lingering > 0 && performance.now() < endsAt) {
      const deadlineMs = endsAt - performance.now();
      if (speaksEtcd(this.settings)) await moveClients(pool, { ...move, deadlineMs }, this.#life.signal);
      await sleep(10);
    }
    for (const backend of pool.backends) pool.cut(backend, "stopping");
  }

  #status(): ProxyStatus {
    const pool = this.#pool;
    return {
      ready: !this.#accepting.signal.aborted && pool.open && pool.admitting && pool.answering().length > 0,
      clusterId: this.#roster.clusterId ?? null,
      listens: this.drainer.listens,
      failoverAfterMs: Math.round(pool.detector.thresholdMs),
      connections: this.#server.connections,
      members: addressStatuses(pool),
    };
  }

  async #rediscover(): Promise<void> {
    if (!this.settings.rediscover || this.#pool.answering().length > 0) return;
    const found = await this.settings.rediscover();
    this.#supervisor = found.supervisor ?? this.#supervisor;
    if (found.endpoints.length > 0) this.#roster.setFirstEndpoints(found.endpoints);
  }

  async #repeat(everyMs: number, chore: () => Promise<void>): Promise<void> {
    while (await sleepUnlessAborted(everyMs, this.#life.signal)) {
      await chore().catch((error) => this.log.warn("a periodic task failed", { reason: messageOf(error) }));
    }
  }
}
