// A cluster whose members the harness runs, with proxies in front of it.
import { BALANCES } from "../../../lib/proxy/failover/routing.ts";
import { type Cluster, startCluster } from "../../../tests/rig/cluster.ts";
import type { Member } from "../../../tests/rig/member.ts";
import type { Child } from "../../../tests/rig/process.ts";
import { type RunningProxy, startProxy } from "../../../tests/rig/proxy.ts";
import type { PlantedBug } from "../planted.ts";
import { type Entrance, Scene } from "../scene.ts";

export interface StageOptions {
  members: number;
  proxies: number;
  tls: boolean;
  planted?: PlantedBug[];
  proxyFlags?: string[];
  /** For the proxies, in place of the built one. */
  binary?: string;
}

export interface StagedProxy {
  name: string;
  process: RunningProxy;
  /** Its runs before the current one. */
  earlier: Child[];
}

export class Stage extends Scene<Member> {
  readonly proxies: StagedProxy[] = [];
  /** Members that a task is about. Two tasks on one member could wait for each other for ever. */
  readonly subjects = new Set<Member>();

  constructor(readonly cluster: Cluster, planted: PlantedBug[]) {
    super(cluster.id, cluster.members, { tlsOf: () => cluster.tls }, planted);
  }

  get entrances(): Entrance[] {
    return this.proxies.map(({ name, process }) => ({ name, url: process.url, tls: this.cluster.tls }));
  }

  get etcdVersion(): string {
    return this.cluster.release.version;
  }

  logs(): Record<string, string> {
    return Object.fromEntries([
      ...this.monitor.everyone.map((member) => [`${member.name}-${member.id}`, member.log()]),
      ...this.proxies.map(({ name, process, earlier }) => [
        name,
        [...earlier, process.child].map((child) => child.log()).join("--- restarted ---\n"),
      ]),
    ]);
  }

  override async [Symbol.asyncDispose](): Promise<void> {
    await super[Symbol.asyncDispose]();
    for (const { process } of this.proxies) await process[Symbol.asyncDispose]();
    await this.cluster[Symbol.asyncDispose]();
  }
}

export async function startStage(options: StageOptions): Promise<Stage> {
  const { members, proxies, tls, planted = [], proxyFlags = [], binary } = options;
  const cluster = await startCluster({ size: members, tls });
  const stage = new Stage(cluster, planted);
  try {
    for (let index = 0; index < proxies; index++) {
      const flags = ["--balance", BALANCES[index % BALANCES.length], ...proxyFlags];
      const target = planted.includes("blind-proxy")
        ? ["--static", "--probe", "tcp", "--endpoints", cluster.endpoints[index], ...cluster.tlsFlags]
        : cluster;
      const process = await startProxy(target, flags, { binary, wait: "none", host: cluster.freeAddress() });
      stage.proxies.push({ name: `proxy-${index + 1}`, process, earlier: [] });
    }
    for (const { name, process } of stage.proxies) {
      await process.child.waitFor(`${name} to be ready`, async () => (await process.admin("/readyz")).status === 200);
    }
    return stage;
  } catch (error) {
    await stage[Symbol.asyncDispose]();
    throw error;
  }
}
