import { Cluster } from "../../cluster/cluster.ts";
import { uniqueEndpoints } from "../../core/endpoint.ts";
import { isKind, messageOf, QuorateError } from "../../core/errors.ts";
import { clientEndpoints } from "../../core/member.ts";
import { quote } from "../../core/text.ts";
import type { Access } from "../../discovery/access.ts";
import { dialable } from "../../discovery/presets/layout.ts";
import {
  NODE_STATUS_FORMAT,
  type NodeState,
  type NodeStatus,
  nodeTlsPaths,
  readNodeStatus,
} from "../../discovery/presets/node.ts";
import { isNodeToken, supervisorsCa } from "../../discovery/sources/node-token.ts";
import { directRoute } from "../../net/route.ts";
import { TlsFiles } from "../../net/tls-files.ts";
import type { Signer } from "../../net/x509.ts";
import type { Logger, Reporting } from "../../sys/log.ts";
import type { NodeFolder } from "./folder.ts";
import { type Authority, openAuthority, sealAuthority, trustedCas } from "../pki/authority.ts";
import { currentLeaf, type LeafWish, MEMBER_NAME, NODE_CLIENT_NAME, passingTls } from "../pki/leaves.ts";
import { type Hello, type Memory, MEMORY_FORMAT } from "./records.ts";
import { clientEndpointAt, type NodeSettings } from "./settings.ts";

export const AUTHORITY_FILE = "pki/authority.json";
const DIAL_MS = 5000;

export async function readNodeToken(folder: NodeFolder): Promise<string> {
  const token = (await folder.readText("token"))?.trim();
  if (token !== undefined && isNodeToken(token)) return token;
  throw new QuorateError(
    "usage",
    `${quote(folder.path)} holds no token of a node; run "quorate node up", or check --node-dir`,
  );
}

export async function readLocalAuthority(folder: NodeFolder, token: string): Promise<Authority | undefined> {
  const stored = await folder.readText(AUTHORITY_FILE);
  return stored === undefined ? undefined : openAuthority(stored, token, quote(folder.at(AUTHORITY_FILE)));
}

/** A way into a cluster with a certificate that is made on the spot, and kept nowhere. */
export async function passingAccess(authority: Authority, endpoints: Access["endpoints"]): Promise<Access> {
  return accessBy(new TlsFiles({}, await passingTls(authority)), authority, endpoints);
}

/** The node's cluster, for a command. It works with the node stopped, and with its certificates expired. */
export async function connectAsNode(folder: NodeFolder, { signal, log }: Reporting): Promise<Cluster | undefined> {
  const authority = await readLocalAuthority(folder, await readNodeToken(folder));
  const { members = [] } = await folder.read("memory.json", MEMORY_FORMAT) ?? {};
  const urls = [
    ...(await readNodeStatus(folder.path))?.endpoints ?? [],
    ...members.flatMap(({ clientUrls }) => clientUrls),
  ];
  return authority && urls.length > 0
    ? new Cluster(await passingAccess(authority, dialable(urls.join())), { signal, log })
    : undefined;
}

function accessBy(tls: TlsFiles, { clusterId }: Authority, endpoints: Access["endpoints"]): Access {
  return {
    endpoints: uniqueEndpoints(endpoints),
    source: "the node",
    tls,
    route: directRoute,
    dialTimeoutMs: DIAL_MS,
    clusterId,
  };
}

/** This node as its own process knows it: its settings, and what it keeps in its folder. */
export class LocalNode {
  /** Where other supervisors have said that the members are. */
  heardOf: string[] = [];
  #authority?: Authority;
  #sealed?: string;
  #tls?: TlsFiles;
  #status: Pick<NodeStatus, "state" | "why" | "kind" | "program" | "etcdVersion"> = { state: "starting", why: "" };
  #logged: string[] = [];
  #written?: string;
  #turn: Promise<unknown> = Promise.resolve();

  private constructor(
    readonly folder: NodeFolder,
    public settings: NodeSettings,
    readonly token: string,
    readonly supervisorsCa: Signer,
    public memory: Memory,
    public digest: string,
    readonly log: Logger,
  ) {}

  /** It writes nothing. `forReset` goes on without a CA that is damaged, since a reset may find another copy. */
  static async load(
    folder: NodeFolder,
    settings: NodeSettings,
    log: Logger,
    { token, forReset }: { token?: string; forReset?: boolean } = {},
  ): Promise<LocalNode> {
    token ??= await readNodeToken(folder);
    const memory = await folder.read("memory.json", MEMORY_FORMAT) ?? { been: false, members: [] };
    memory.been ||= await folder.hasData();
    const digest = await folder.digest(settings.saved);
    const node = new LocalNode(folder, settings, token, await supervisorsCa(token), memory, digest, log);
    node.#authority = await readLocalAuthority(folder, token).catch((error) => {
      if (!forReset || !isKind(error, "usage", "denied")) throw error;
      log.warn(`this node's own copy of the CA cannot be used: ${messageOf(error)}`);
      return undefined;
    });
    node.#sealed = node.#authority && await folder.readText(AUTHORITY_FILE);
    return node;
  }

  get authority(): Authority | undefined {
    return this.#authority;
  }

  get state(): NodeState {
    return this.#status.state;
  }

  /** Its certificates are on the disk, and its cluster takes clients. */
  get mayServe(): boolean {
    return this.#tls !== undefined && this.#authority!.opened;
  }

  /** Those that its certificates cover. A client of any peer's proxy may reach this member. */
  get hosts(): string[] {
    const { address, bindIp, name, peers } = this.settings;
    const dnsName = /^[a-z\d][a-z\d.-]*$/i.test(name) ? [name.toLowerCase()] : [];
    return [...new Set([address, bindIp, ...dnsName, ...peers, "localhost", "127.0.0.1", "::1"])];
  }

  /** Members that are known, or else the peers. */
  get endpoints(): Access["endpoints"] {
    const { role, address, peers } = this.settings;
    if (role === "kine") return [clientEndpointAt(address)];
    const known = this.memory.members.filter(({ learner }) => !learner).flatMap(clientEndpoints);
    return known.length > 0 ? known : peers.map(clientEndpointAt);
  }

  /** Every place where a member may be. */
  get farEndpoints(): Access["endpoints"] {
    const { role, peers } = this.settings;
    return role === "kine"
      ? this.endpoints
      : [...this.endpoints, ...peers.map(clientEndpointAt), ...dialable(this.heardOf.join())];
  }

  hello(): Hello {
    const { settings: { name, peers }, memory: { been, founding } } = this;
    const authority = founding === undefined ? this.#sealed : undefined;
    return {
      name,
      peers,
      been,
      state: this.state,
      timeMs: Date.now(),
      authority,
      endpoints: this.endpoints.map(({ url }) => url),
    };
  }

  /** Only once it has an authority. */
  access(endpoints: Access["endpoints"] = this.endpoints): Access {
    return accessBy(this.#tls!, this.#authority!, endpoints);
  }

  connect(signal: AbortSignal): Cluster {
    return new Cluster(this.access(this.farEndpoints), { signal, log: this.log });
  }

  remember(changes: Partial<Memory>): Promise<void> {
    return this.#inTurn(async () => {
      const memory = { ...this.memory, ...changes };
      await this.folder.write("memory.json", MEMORY_FORMAT, memory);
      this.memory = memory;
    });
  }

  /** Takes this as its cluster's CA, and signs its certificates with it. */
  async adopt(authority: Authority): Promise<void> {
    if (this.#authority && this.#authority.clusterId !== authority.clusterId) await this.remember({ members: [] });
    await this.#inTurn(async () => {
      const same = JSON.stringify(authority) === JSON.stringify(this.#authority);
      const sealed = same ? this.#sealed! : sealAuthority(authority, this.token);
      await this.folder.writeText(AUTHORITY_FILE, sealed);
      await this.#writeCertificates(authority);
      [this.#authority, this.#sealed] = [authority, sealed];
    });
  }

  renewCertificates(): Promise<void> {
    return this.#inTurn(async () => this.#authority && await this.#writeCertificates(this.#authority));
  }

  /** Logs a change, and tells the commands that wait for the node. It never fails. */
  report(
    state: NodeState,
    why: string,
    more: Partial<Pick<NodeStatus, "kind" | "program" | "etcdVersion">> = {},
  ): Promise<void> {
    const before = this.#status;
    this.#status = { ...before, kind: undefined, state, why, ...more };
    const line = `${state}: ${why}`;
    if (!this.#logged.includes(line)) {
      this.log[state === "failed" || state === "out" ? "error" : "info"](line);
      // A step that is tried and refused, over and over, goes back and forth between two lines.
      const retries = [before.state, state].every((each) => each === "waiting" || each === "joining");
      this.#logged = retries ? [...this.#logged.slice(-1), line] : [line];
    }
    return this.#inTurn(async () => {
      const status = {
        ...this.#status,
        pid: Deno.pid,
        settings: this.digest,
        name: this.settings.name,
        clusterId: this.#authority?.clusterId,
        endpoints: this.mayServe ? this.endpoints.map(({ url }) => url) : [],
      };
      if (JSON.stringify(status) === this.#written) return;
      await this.folder.write("status.json", NODE_STATUS_FORMAT, { ...status, atMs: Date.now() });
      this.#written = JSON.stringify(status);
    }).catch((error) => this.log.warn(messageOf(error)));
  }

  async #writeCertificates(authority: Authority): Promise<void> {
    const { role, certLifetimeMs: lifetimeMs } = this.settings;
    const wishes: Record<string, LeafWish> = { client: { commonName: NODE_CLIENT_NAME, lifetimeMs } };
    if (role !== "proxy") wishes.member = { commonName: MEMBER_NAME, hosts: this.hosts, lifetimeMs };
    let changed = await this.folder.writeText("pki/ca.crt", trustedCas(authority).join(""));
    for (const [holder, wish] of Object.entries(wishes)) {
      const file = `pki/${holder}.pem`;
      const both = await this.folder.readText(file);
      const present = { cert: both, key: both };
      const leaf = await currentLeaf(present, wish, authority.ca);
      if (leaf === present) continue;
      changed = await this.folder.writeText(file, leaf.cert + leaf.key);
      this.log.info(`signed a new ${holder} certificate`);
    }
    if (changed) await this.#tls?.reload();
    this.#tls ??= await TlsFiles.load(nodeTlsPaths(this.folder.path));
  }

  /** Several loops write to the folder. */
  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#turn.then(work);
    this.#turn = result.catch(() => {});
    return result;
  }
}
