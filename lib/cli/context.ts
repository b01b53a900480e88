import { Cluster } from "../cluster/cluster.ts";
import { limitsWithin } from "../cluster/look.ts";
import { type ListedView, membersUp, refuseKine } from "../cluster/view.ts";
import { Operation } from "../coordination/operation.ts";
import { DeadlinePassed } from "../core/errors.ts";
import type { Access, ResolveOptions } from "../discovery/access.ts";
import { resolveAccess } from "../discovery/resolve.ts";
import { runOperatorCommand } from "../sys/child.ts";
import type { Deadline } from "../sys/deadline.ts";
import type { Logger, Reporting } from "../sys/log.ts";
import { withGrace } from "../sys/time.ts";
import type { GlobalValues } from "./global-flags.ts";
import type { Host } from "./host.ts";
import type { Output } from "./output.ts";
import { orServiceAccess } from "./service-settings.ts";

const READ_GRACE_MS = 500;

export const LOCAL_VIEW = "the cluster has no quorum, so this is a local view and may be out of date";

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
    /** Its words: "member add". */
    readonly commandName: string,
  ) {}

  /** Aborts at `--timeout`, SIGINT or SIGTERM. */
  get signal(): AbortSignal {
    return this.deadline.signal;
  }

  get reporting(): Reporting {
    return { signal: this.signal, log: this.log, progress: this.out };
  }

  /** Reads the TLS files and finds the first endpoints. It asks etcd nothing. */
  access(proxy?: ResolveOptions["proxy"], signal: AbortSignal = this.signal): Promise<Access> {
    const options = { env: this.host.env, log: this.log, signal, proxy };
    return this.reading(
      resolveAccess(this.globals, options).then((found) =>
        orServiceAccess(this.commandName, found, this.globals, options)
      ),
    );
  }

  /** For work that reads the operator's files, which no signal can interrupt. */
  async reading<T>(work: Promise<T>): Promise<T> {
    let ended = false;
    try {
      return await withGrace(work.finally(() => ended = true), this.signal, READ_GRACE_MS);
    } catch (error) {
      if (ended || !(error instanceof DeadlinePassed)) throw error;
      const cause = "a file that it was given may be a pipe with no writer, or on a mount that hangs";
      throw new DeadlinePassed(`${error.message}, while reading its settings; ${cause}`);
    }
  }

  /** The same one on each call. It is closed when the command ends. `lookup` ends the search for its endpoints. */
  async cluster(lookup?: AbortSignal): Promise<Cluster> {
    return this.#cluster ??= new Cluster(await this.access(undefined, lookup), { signal: this.signal, log: this.log });
  }

  /** For commands that any member can serve: a silent one is hardly waited for. */
  async clusterToRead(): Promise<Cluster> {
    const cluster = await this.cluster();
    await cluster.open({ listOnly: true, enough: (view) => membersUp(view).length > 0 });
    return cluster;
  }

  /** For commands that change something: hears every member, and logs which cluster it is. */
  async clusterToChange(what: string): Promise<Cluster> {
    const cluster = await this.cluster();
    refuseKine(await cluster.open(), `support for ${what}`);
    this.log.info(cluster.describe());
    return cluster;
  }

  /** Opens the cluster to change it, for work that loops through look, decide and act. */
  async startOperation(what: string, dryRun: boolean): Promise<Operation> {
    return new Operation(await this.clusterToChange(what), this.reporting, dryRun);
  }

  /** For commands that print from the member list, which they can do without quorum too. */
  async listedMembers(lacking: string = 'members; "quorate status" works with it'): Promise<ListedView> {
    const limits = limitsWithin(this.deadline.remainingMs);
    const view = await (await this.cluster()).openList({ ...limits, listOnly: true, enough: ({ quorum }) => quorum });
    refuseKine(view, lacking);
    if (!view.quorum) this.log.warn(LOCAL_VIEW);
    return view;
  }

  /** Runs CMD with these variables added. Its time does not count against a default deadline. */
  runOperatorCommand(argv: string[], variables: Record<string, string> = {}): Promise<void> {
    this.out.clear();
    const env = { ...this.host.env, ...variables };
    return this.deadline.excluding(() => runOperatorCommand(argv, env, this.signal));
  }

  [Symbol.dispose](): void {
    this.#cluster?.[Symbol.dispose]();
    this.deadline[Symbol.dispose]();
  }
}
