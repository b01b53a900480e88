// Joins a node's parts: its role, the supervisor, the proxy and the chores.
import { JOURNAL_STOP_MS } from "../backup/journal/follow.ts";
import { type Address, ETCD_CLIENT_PORT, formatAddress } from "../core/endpoint.ts";
import { messageOf, QuorateError, systemReason } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import { runSideTasks } from "../daemon/side-tasks.ts";
import type { Access } from "../discovery/access.ts";
import type { Reading } from "../inspect/gauges.ts";
import { TlsFiles } from "../net/tls-files.ts";
import { listenOn } from "../proxy/listen.ts";
import { startProxy } from "../proxy/proxy.ts";
import { makeParents } from "../sys/files.ts";
import type { Logger } from "../sys/log.ts";
import { notifySystemd } from "../sys/systemd.ts";
import { onAbort, rest, scope, tidyUp } from "../sys/time.ts";
import { BackupKeeper } from "./backups/keeper.ts";
import { backupReportReadings } from "./backups/report.ts";
import { CHILD_STOP_MS, stopLeftovers } from "./child.ts";
import { keepCertificates, keepDefragmented, keepSmall } from "./chores.ts";
import type { NodeFolder } from "./state/folder.ts";
import { runKineRole } from "./roles/kine-role.ts";
import { LocalNode } from "./state/local-node.ts";
import { runMemberRole } from "./member/member-role.ts";
import { GENTLE_STOP_MS } from "./member/turn.ts";
import { runProxyRole } from "./roles/proxy-role.ts";
import { finishReset } from "./reset/swap.ts";
import type { Session } from "./session.ts";
import { ETCD_PEER_PORT, type NodeSettings } from "./state/settings.ts";
import { serveSupervisor } from "./peers/supervisor.ts";

/** Beyond the proxy's own `--stop-timeout`. */
export const NODE_STOP_MS = JOURNAL_STOP_MS + GENTLE_STOP_MS + CHILD_STOP_MS + 5000;
const PAUSE_POLL_MS = 500;
const ROLES = { etcd: runMemberRole, proxy: runProxyRole, kine: runKineRole };

export interface NodeOptions {
  /** Reads the saved settings. */
  loadSettings(): Promise<NodeSettings>;
  env: Record<string, string>;
  log: Logger;
  passOn(line: string): void;
  signal: AbortSignal;
}

export async function lockNode(folder: NodeFolder): Promise<Disposable> {
  const lock = await folder.lock("node");
  if (lock) return lock;
  throw new QuorateError("refused", `a node runs on ${quote(folder.path)} already; see "quorate node status"`);
}

/** The caller holds the node's lock. It returns when the signal aborts, or when it needs a new process. */
export async function runNode(folder: NodeFolder, options: NodeOptions): Promise<void> {
  const { log, signal, env } = options;
  // Only systemd starts the process again, and its sandbox may have changed with the settings.
  for (let restarts = false; !signal.aborted && !(restarts && env.NOTIFY_SOCKET);) {
    while (await folder.isLocked("pause")) if (!await rest(PAUSE_POLL_MS, signal)) return;
    using data = await folder.lock("data");
    if (!data) continue;
    await stopLeftovers(folder, log);
    await finishReset(folder, log);
    const node = await LocalNode.load(folder, await options.loadSettings(), log);
    try {
      const ending = await runSession(node, options);
      restarts = ending === "restart";
      await (ending === "pause" ? node.report("paused", "for a reset") : node.report("stopped", "it was told to stop"));
    } catch (error) {
      await node.report("failed", messageOf(error), { kind: error instanceof QuorateError ? error.kind : "failed" });
      throw error;
    }
  }
}

/** A port in use shows now, and not when the cluster has formed. */
export async function requireFreePorts({ role, bindIp: hostname, supervisorPort, proxy }: NodeSettings): Promise<void> {
  const ports = {
    etcd: [ETCD_CLIENT_PORT, ETCD_PEER_PORT, supervisorPort],
    kine: [ETCD_CLIENT_PORT, supervisorPort],
    proxy: [],
  };
  for (const port of ports[role]) {
    const address: Address = { transport: "tcp", hostname, port };
    try {
      Deno.listen(address).close();
    } catch (cause) {
      const remedy = !(cause instanceof Deno.errors.AddrInUse)
        ? "--address must be one of this machine's"
        : port === supervisorPort
        ? "stop what uses it, or give each node another --supervisor-port"
        : 'if that is the etcd package\'s own service, and holds nothing that you need, run "systemctl disable --now etcd"';
      throw new QuorateError("usage", `cannot listen on ${formatAddress(address)}: ${systemReason(cause)}; ${remedy}`);
    }
  }
  for (const address of proxy.listen) if (address.transport === "tcp") (await listenOn(address)).close();
}

async function runSession(node: LocalNode, options: NodeOptions): Promise<"stop" | "pause" | "restart"> {
  const { folder, settings, log } = node;
  const { env, passOn } = options;
  let ending: "stop" | "pause" | "restart" = "stop";
  using life = scope(options.signal);
  using roleLife = scope(undefined);
  const end = (how: typeof ending): void => {
    ending = how;
    life.abort();
  };
  const clients = new ClientSide(life.signal, (error) => life.abort(error));
  const session: Session = {
    node,
    backups: new BackupKeeper(node, env),
    signal: roleLife.signal,
    env,
    passOn,
    serveClients: () => clients.follow(session),
    restart: () => (end("restart"), roleLife.abort()),
  };
  await requireFreePorts(settings);
  await node.renewCertificates();
  using _supervisor = settings.role === "proxy" ? undefined : await serveSupervisor(node);
  await node.report("starting", `as ${settings.name}, with the peers ${settings.peers.join()}`);
  await session.serveClients();
  await notifySystemd(env.NOTIFY_SOCKET, "READY=1", log);
  const watchForPause = async (): Promise<void> => {
    while (await rest(PAUSE_POLL_MS, life.signal)) if (await folder.isLocked("pause").catch(() => false)) end("pause");
  };
  // The proxy goes first, since its clients' watches would hold up etcd's stop.
  const stopped = new Promise<void>((resolve) => onAbort(life.signal, resolve))
    .then(() => clients.stop()).finally(() => roleLife.abort());
  const beside = [watchForPause(), keepCertificates(session, life.signal), keepSmall(session, life.signal), stopped];
  await ROLES[settings.role](session).finally(() => (life.abort(), Promise.all(beside)));
  if (clients.failure) throw clients.failure;
  return ending;
}

/** The proxy and the chores. They run once the cluster is open, and start afresh when the node's cluster changes. */
class ClientSide {
  failure?: unknown;
  #running?: { clusterId: string; stop(): Promise<void> };
  #changing: Promise<void> = Promise.resolve();

  constructor(readonly signal: AbortSignal, readonly onFailure: (error: unknown) => void) {}

  follow(session: Session): Promise<void> {
    return this.#changing = this.#changing.then(async () => {
      const { mayServe, authority } = session.node;
      const wanted = mayServe && !this.signal.aborted ? authority!.clusterId : undefined;
      if (wanted === this.#running?.clusterId) return;
      await this.#running?.stop();
      this.#running = undefined;
      if (wanted !== undefined) this.#running = { clusterId: wanted, stop: await this.#start(session) };
    }).catch((error) => this.onFailure(this.failure = error));
  }

  async stop(): Promise<void> {
    await this.#changing;
    await this.#running?.stop();
    this.#running = undefined;
  }

  async #start(session: Session): Promise<() => Promise<void>> {
    const { node } = session;
    const { role, proxy: settings, compactEveryMs } = node.settings;
    for (const address of [...settings.listen, ...settings.plainListen]) {
      if (address.transport !== "unix") continue;
      try {
        makeParents(address.path);
      } catch { /* the listener's own error names the flag */ }
    }
    const rediscover = () => Promise.resolve(node.access(node.farEndpoints));
    const access: Access = {
      ...node.access(node.memory.members.length > 0 ? node.endpoints : node.farEndpoints),
      preset: { name: "node", dir: node.folder.path },
    };
    const proxy = await startProxy(access, { ...settings, supervisorTls: new TlsFiles({}, {}), rediscover }, node.log);
    const life = scope(this.signal);
    if (proxy.held.metrics) {
      const { clusterScraper } = await import("../daemon/metrics-text.ts");
      const own = (): Reading[] => role === "etcd" ? backupReportReadings(session.backups.report) : [];
      proxy.held.metrics.more = clusterScraper(() => proxy.connect(life.signal), own, life.signal, proxy.log);
    }
    const side = {
      agent: true,
      register: true,
      compactEveryMs: role === "etcd" ? compactEveryMs : 0,
      removeSelf: false,
    };
    const tasks = Promise.all([
      runSideTasks(proxy, side, life.signal),
      role === "etcd" && keepDefragmented(session, life.signal),
    ]);
    const backupsLife = scope(undefined);
    const backups = role === "etcd" ? session.backups.run(backupsLife.signal) : Promise.resolve();
    return async () => {
      life.abort();
      // The journal stops last, so that it has the clients' last writes.
      await proxy.stop(settings.stopTimeoutMs, tasks).finally(() => backupsLife.abort());
      await tidyUp(() => backups, JOURNAL_STOP_MS + 1000);
    };
  }
}
