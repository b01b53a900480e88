// The supervisor, and the proxy with the chores that need a cluster. They run on, whatever ails the node's own member.
import { JOURNAL_STOP_MS } from "../../backup/journal/follow.ts";
import type { Access } from "../../discovery/access.ts";
import { readDashboardSeries } from "../../etcd/http.ts";
import { type Reading, reading } from "../../inspect/gauges.ts";
import { TlsFiles } from "../../net/tls-files.ts";
import { startProxy } from "../../proxy/proxy.ts";
import { makeParents } from "../../sys/files.ts";
import { scope, tidyUp } from "../../sys/time.ts";
import { runSideTasks } from "../../workflows/side-tasks.ts";
import type { BackupKeeper } from "../backups/keeper.ts";
import { backupReportReadings } from "../backups/report.ts";
import { possibleEndpoints, voterEndpoints } from "../local/known-node.ts";
import type { LocalNode } from "../local/local-node.ts";
import { serveSupervisor, type Supervisor } from "../peers/supervisor.ts";
import type { SavedState } from "../rules/state.ts";
import { keepComparingData } from "../roles/etcd/vote.ts";
import { keepRoom } from "./space.ts";

export class Listeners {
  /** Why the last try to listen has failed. */
  failure?: unknown;
  #supervisor?: Supervisor;
  #proxy?: { clusterId: string; stop(): Promise<void> };
  #changing: Promise<void> = Promise.resolve();

  constructor(readonly node: LocalNode, readonly backups: BackupKeeper, readonly signal: AbortSignal) {}

  /** Starts what is missing. The proxy runs once the cluster is open, and afresh when that changes. It never rejects. */
  follow(): Promise<void> {
    return this.#changing = this.#changing.then(async () => {
      if (this.signal.aborted) return;
      const tries = await Promise.allSettled([this.#followSupervisor(), this.#followProxy()]);
      this.failure = tries.find((each) => each.status === "rejected")?.reason;
    });
  }

  async stopProxy(): Promise<void> {
    await this.#changing;
    await this.#proxy?.stop();
    this.#proxy = undefined;
  }

  [Symbol.dispose](): void {
    this.#supervisor?.[Symbol.dispose]();
  }

  async #followSupervisor(): Promise<void> {
    if (this.#supervisor && this.#supervisor.token !== this.node.token) {
      this.#supervisor[Symbol.dispose]();
      await this.#supervisor.closed;
      this.#supervisor = undefined;
    }
    if (this.node.settings.role !== "proxy") this.#supervisor ??= await serveSupervisor(this.node);
  }

  async #followProxy(): Promise<void> {
    const { mayServe, authority } = this.node;
    const clusterId = mayServe ? authority!.clusterId : undefined;
    if (clusterId === this.#proxy?.clusterId) return;
    await this.#proxy?.stop();
    this.#proxy = undefined;
    if (clusterId !== undefined) this.#proxy = { clusterId, stop: await this.#startProxy() };
  }

  async #startProxy(): Promise<() => Promise<void>> {
    const { node } = this;
    const { role, proxy: settings, compactEveryMs } = node.settings;
    for (const address of [...settings.listen, ...settings.plainListen]) {
      if (address.transport !== "unix") continue;
      try {
        makeParents(address.path);
      } catch { /* the listener's own error names the flag */ }
    }
    const rediscover = () => Promise.resolve(node.access(possibleEndpoints(node)));
    const access: Access = {
      ...node.access(node.members.length > 0 ? voterEndpoints(node) : possibleEndpoints(node)),
      preset: { name: "node", dir: node.store.path },
    };
    const proxy = await startProxy(access, { ...settings, supervisorTls: new TlsFiles({}, {}), rediscover }, node.log);
    const life = scope(this.signal);
    if (proxy.held.metrics) {
      const { clusterScraper } = await import("../../workflows/metrics-text.ts");
      const own = (): Reading[] => [
        ...role === "etcd" ? backupReportReadings(this.backups.report) : [],
        ...repairReadings(node.state),
      ];
      const ofEtcd = (): Promise<string> =>
        role === "etcd"
          ? readDashboardSeries(node.settings.client, access, life.signal).catch(() => "")
          : Promise.resolve("");
      proxy.held.metrics.more = clusterScraper(
        () => proxy.connect(life.signal),
        { own, ofEtcd },
        life.signal,
        proxy.log,
      );
    }
    const side = {
      agent: true,
      register: true,
      compactEveryMs: role === "etcd" ? compactEveryMs : 0,
      removeSelf: false,
    };
    const tasks = Promise.all([
      runSideTasks(proxy, side, life.signal),
      role === "etcd" && keepRoom(node, life.signal),
      role === "etcd" && keepComparingData(node, life.signal),
    ]);
    const backupsLife = scope(undefined);
    const backups = role === "etcd" ? this.backups.run(backupsLife.signal) : Promise.resolve();
    return async () => {
      life.abort();
      // The journal stops last, so that it has the clients' last writes.
      await proxy.stop(settings.stopTimeoutMs, tasks).finally(() => backupsLife.abort());
      await tidyUp(() => backups, JOURNAL_STOP_MS + 1000);
    };
  }
}

function repairReadings({ repairs = [] }: SavedState): Reading[] {
  const help = "When this node last did something of this kind by itself.";
  return repairs.flatMap(({ kind, atMs }) =>
    reading("quorate_node_repair_timestamp_seconds", help, atMs / 1000, { kind })
  );
}
