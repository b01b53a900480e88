// This node as its own process knows it, for one run on one set of settings.
import { Cluster } from "../../cluster/cluster.ts";
import type { ListedView } from "../../cluster/view.ts";
import { messageOf, QuorateError } from "../../core/errors.ts";
import { type Member, plainMember } from "../../core/member.ts";
import type { Access } from "../../discovery/access.ts";
import { heldTlsPaths, type NodeState, nodeTlsPaths } from "../../discovery/presets/node.ts";
import { tokenIdOf } from "../../discovery/sources/node-token.ts";
import { TlsFiles } from "../../net/tls-files.ts";
import type { Logger } from "../../sys/log.ts";
import { scope, sleepUnlessAborted } from "../../sys/time.ts";
import { accessWith, loginOf } from "../pki/access.ts";
import { sealAuthority } from "../pki/authority.ts";
import { loadGivenTls } from "../pki/given.ts";
import { writeOwnCertificates } from "../pki/own-certificates.ts";
import type { Authority } from "../rules/authority.ts";
import { restartsServices } from "../rules/change.ts";
import { valuesOfFlag } from "../rules/flags.ts";
import { NEEDS_GIVEN_FILES } from "../rules/given-files.ts";
import { type Configuration, configurationToRun, digestOf, type SavedState } from "../rules/state.ts";
import type { NodeSettings, ParseSettings } from "../settings/settings.ts";
import type { NodeStore } from "../state/store.ts";
import type { StoreWriter } from "../state/writer.ts";
import { certificateWish, type KnownNode, possibleEndpoints, readKnownNode, voterEndpoints } from "./known-node.ts";
import type { StatusDetails, StatusReporter } from "./status.ts";

export class LocalNode implements KnownNode {
  readonly store: NodeStore;
  heardOf: string[] = [];
  /** It serves, and is not about to stop its child. Under NOSPACE, the peers go by this in place of a reservation. */
  available = false;
  /** When its data last agreed with a majority's, by the monotonic clock. Absent if that is in doubt. */
  dataComparedAt? = performance.now();
  /** What its last round saw through a quorum, for chores that look again before they act. */
  view?: ListedView;
  /** Absent unless it writes the journal. */
  journalLagMs?: number;
  #settings: NodeSettings;
  #configuration: Configuration;
  #authority?: Authority;
  #sealed?: string;
  #members: Member[];
  #tls?: TlsFiles;
  #signing: Promise<unknown> = Promise.resolve();
  #seenRequestId?: string;

  private constructor(
    known: KnownNode,
    readonly writer: StoreWriter,
    readonly status: StatusReporter,
    readonly log: Logger,
  ) {
    this.store = known.store;
    ({ settings: this.#settings, authority: this.#authority, members: this.#members } = known);
    this.#configuration = known.configuration;
  }

  static async load(
    writer: StoreWriter,
    parse: ParseSettings,
    status: StatusReporter,
    log: Logger,
  ): Promise<LocalNode> {
    const { store } = writer;
    const configuration = configurationToRun(writer.state, writer.secrets);
    const known = await readKnownNode(store, await parse(configuration.flags), configuration);
    const node = new LocalNode(known, writer, status, log);
    node.#sealed = known.sealed ?? await node.#mendAuthority();
    await node.renewCertificates();
    return node;
  }

  get state(): SavedState {
    return this.writer.state;
  }

  get token(): string {
    return this.#configuration.secrets.token!;
  }

  get nextToken(): string | undefined {
    return this.writer.nextToken;
  }

  get settings(): NodeSettings {
    return this.#settings;
  }

  get configuration(): Configuration {
    return this.#configuration;
  }

  get authority(): Authority | undefined {
    return this.#authority;
  }

  get sealedAuthority(): string | undefined {
    return this.#sealed;
  }

  get members(): Member[] {
    return this.#members;
  }

  /** Its certificates are on the disk, and its cluster takes clients. */
  get mayServe(): boolean {
    return this.#tls !== undefined && this.#authority!.opened;
  }

  /** Takes over a change that is etcd's alone. False if this run must end for it. */
  followConfiguration(): boolean {
    const wanted = configurationToRun(this.state, this.writer.secrets);
    if (restartsServices(this.#configuration, wanted)) return false;
    const { flags } = this.#configuration = wanted;
    if (this.#settings.role === "etcd") {
      const [[program], etcdArgs] = [valuesOfFlag(flags, "--etcd"), valuesOfFlag(flags, "--etcd-arg")];
      this.#settings = { ...this.#settings, saved: flags, program, etcdArgs };
    }
    return true;
  }

  /** Only once it has an authority. */
  access(endpoints: Access["endpoints"] = voterEndpoints(this)): Access {
    const credentials = loginOf(this.#configuration);
    return accessWith({ tls: this.#tls!, credentials, clusterId: this.#authority!.clusterId }, endpoints);
  }

  connect(signal: AbortSignal): Cluster {
    return new Cluster(this.access(possibleEndpoints(this)), { signal, log: this.log });
  }

  /** A disk that takes no writes costs only the next start's knowledge. */
  async rememberMembers(members: Member[]): Promise<void> {
    const sorted = members.map(plainMember).sort((a, b) => a.id < b.id ? -1 : 1);
    if (JSON.stringify(sorted) === JSON.stringify(this.#members)) return;
    this.#members = sorted;
    await this.writer.saveMembers(sorted).catch((error) => this.log.warn(messageOf(error)));
  }

  /** Takes this as its cluster's CA, and signs its certificates with it. */
  async adopt(authority: Authority): Promise<void> {
    const same = JSON.stringify(authority) === JSON.stringify(this.#authority);
    if (same && this.#tls) return;
    if (this.#authority && this.#authority.clusterId !== authority.clusterId) await this.rememberMembers([]);
    await this.#oneAtATime(async () => {
      const newToken = authority.retiredTokens?.includes(tokenIdOf(this.token)) ? this.nextToken : undefined;
      const sealed = same ? this.#sealed! : sealAuthority(authority, newToken ?? this.token);
      await this.writer.savePki("authority", sealed);
      await this.#writeCertificates(authority);
      if (authority.opened) await this.writer.savePki("foundingCa", undefined);
      if (newToken) {
        await this.writer.finishTokenChange(newToken);
        this.#configuration = { ...this.#configuration, secrets: { ...this.#configuration.secrets, token: newToken } };
        this.log.info(`the node has changed to the token with the ID ${tokenIdOf(newToken)}`);
      }
      [this.#authority, this.#sealed] = [authority, sealed];
    });
  }

  /** It never fails: the certificates that it has may still do. */
  renewCertificates(): Promise<void> {
    return this.#oneAtATime(async () => {
      if (!this.#authority) return;
      await this.#writeCertificates(this.#authority).catch(async (error) => {
        this.log.error(`cannot renew the certificates: ${messageOf(error)}`);
        this.#tls ??= await this.#loadTls(this.#authority!).catch(() => undefined);
      });
    });
  }

  report(state: NodeState, why: string, details: StatusDetails = {}): Promise<void> {
    if (state !== "serving") this.available = false;
    return this.status.report(state, why, {
      settings: digestOf(this.#configuration),
      name: this.#settings.name,
      clusterId: this.#authority?.clusterId,
      endpoints: this.mayServe ? voterEndpoints(this).map(({ url }) => url) : [],
      givenFiles: this.#authority?.given,
      user: loginOf(this.#configuration)?.user,
      ...details,
    });
  }

  /** A sleep that a new request cuts short. False means stop. */
  async sleepUnlessAsked(ms: number, signal: AbortSignal): Promise<boolean> {
    using nap = scope(signal);
    const wakeIfAsked = (): void => {
      const id = this.state.request?.id;
      if (id !== undefined && id !== this.#seenRequestId) nap.abort();
      this.#seenRequestId = id;
    };
    wakeIfAsked();
    await sleepUnlessAborted(ms, nap.signal).finally(this.writer.onChange(wakeIfAsked));
    return !signal.aborted;
  }

  /** Gives the sealed CA, if etcd's data had one. Otherwise the start rule asks the peers. */
  async #mendAuthority(): Promise<string | undefined> {
    const { writer, store } = this;
    const sealed = this.#authority && sealAuthority(this.#authority, this.token);
    if (!sealed && await store.readText("authority") === undefined) return undefined;
    await writer.giveUpFile("authority", sealed ? "etcd's data" : "another node's copy")
      .then(() => sealed !== undefined && writer.savePki("authority", sealed)).catch((error) =>
        this.log.warn(messageOf(error))
      );
    return sealed;
  }

  async #writeCertificates(authority: Authority): Promise<void> {
    const files = authority.given ? this.#settings.given : undefined;
    const wish = { ...certificateWish(this.#settings), given: files && await loadGivenTls(files) };
    if (authority.given && !files) throw new QuorateError("usage", NEEDS_GIVEN_FILES);
    const changed = await writeOwnCertificates(this.writer, authority, wish, this.log);
    if (changed) await this.#tls?.reload();
    this.#tls ??= await this.#loadTls(authority);
    await this.writer.saveTokenCopy(this.token).catch((error) => this.log.debug(messageOf(error)));
  }

  async #loadTls({ given }: Authority): Promise<TlsFiles> {
    return await TlsFiles.load(given ? await heldTlsPaths(this.store.path) : nodeTlsPaths(this.store.path));
  }

  #oneAtATime<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#signing.then(work);
    this.#signing = result.catch(() => {});
    return result;
  }
}
