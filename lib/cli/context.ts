import { Cluster } from "../cluster/cluster.ts";
import { findQuorum } from "../cluster/observe.ts";
import { refuseKine } from "../cluster/view.ts";
import { type Access, describeCluster } from "../discovery/access.ts";
import { resolveAccess, type ResolveOptions } from "../discovery/resolve.ts";
import type { Deadline } from "../sys/deadline.ts";
import { runOperatorCommand } from "../sys/child.ts";
import type { Logger } from "../sys/log.ts";
import type { GlobalValues } from "./global-flags.ts";
import type { Host } from "./host.ts";
import type { Output } from "./output.ts";

/** What a command gets to work with. */
export class Context implements Disposable {
  #cluster?: Cluster;

  constructor(
    readonly host: Host,
    readonly globals: GlobalValues,
    /** It is the `Progress` too. */
    readonly out: Output,
    readonly log: Logger,
    readonly deadline: Deadline,
  ) {}

  /** Aborts at `--timeout`, SIGINT or SIGTERM. */
  get signal(): AbortSignal {
    return this.deadline.signal;
  }

  /** Reads the TLS files and finds the first endpoints. It does not talk to etcd. */
  access(proxy?: ResolveOptions["proxy"]): Promise<Access> {
    return resolveAccess(this.globals, { env: this.host.env, log: this.log, signal: this.signal, proxy });
  }

  /** The same one on each call. It is closed when the command ends. */
  async cluster(): Promise<Cluster> {
    return this.#cluster ??= new Cluster(await this.access());
  }

  /** For commands that change something: finds quorum, stays with that cluster, and logs which it is. */
  async clusterToChange(what: string): Promise<Cluster> {
    const cluster = await this.cluster();
    const view = await findQuorum(cluster, this.signal);
    refuseKine(view, `support for ${what}`);
    this.log.info(describeCluster(view.clusterId, cluster.access));
    return cluster;
  }

  /** Runs CMD with these variables added. Its time does not count against a default deadline. */
  runOperatorCommand(argv: string[], variables: Record<string, string> = {}): Promise<void> {
    this.out.clear();
    const env = { ...this.host.env, ...variables };
    return this.deadline.excluding(() => runOperatorCommand(argv, { env, signal: this.signal }));
  }

  [Symbol.dispose](): void {
    this.#cluster?.close();
    this.deadline[Symbol.dispose]();
  }
}
