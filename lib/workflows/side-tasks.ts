import { Cluster } from "../cluster/cluster.ts";
import { runProxyAgent } from "../proxy/drain/agent.ts";
import type { RunningProxy } from "../proxy/proxy.ts";

export interface SideTasks {
  /** Follow drain marks and holds. A proxy for another service than etcd does not. */
  agent: boolean;
  register: boolean;
  /** 0 is never. */
  compactEveryMs: number;
  removeSelf: boolean;
}

/** What runs beside a proxy until the signal aborts. It never rejects. */
export async function runSideTasks(proxy: RunningProxy, tasks: SideTasks, signal: AbortSignal): Promise<void> {
  const beside = { signal, log: proxy.log };
  const connect = (): Cluster => proxy.connect(signal);
  const onceHealthy = (task: () => Promise<void>): Promise<void> =>
    proxy.drainer.healthyMember(signal).then(task, () => {});
  const compactor = tasks.compactEveryMs > 0 && await import("../maintenance/compaction.ts");
  const remover = tasks.removeSelf && await import("../members/remove-self.ts");
  await Promise.all([
    tasks.agent && runProxyAgent(proxy.drainer, { ...beside, register: tasks.register }),
    compactor && onceHealthy(() => compactor.runCompactor(connect, { ...beside, intervalMs: tasks.compactEveryMs })),
    remover && onceHealthy(() => remover.removeSelf(connect, beside)),
  ]);
}
