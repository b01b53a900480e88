// A real etcd cluster on a loopback subnet of its own.
import { defaultEtcd, type EtcdRelease } from "../../scripts/tools/etcd.ts";
import { claimSubnet, type Subnet } from "./addresses.ts";
import { Member } from "./member.ts";
import { Network } from "./network.ts";
import { type Authority, createAuthority, httpClient, type TlsFiles } from "./pki.ts";
import { mustRun, type Result, run, type RunOptions } from "./process.ts";
import { type TempFolder, tempFolder } from "./temp.ts";
import { until } from "./wait.ts";

export interface ClusterOptions {
  size?: number;
  /** Mutual TLS for clients and peers. */
  tls?: boolean;
  /** Moves HTTP to a port of its own. It needs etcd 3.5 or later. */
  grpcOnly?: boolean;
  flags?: string[];
  quotaBytes?: number;
  /** The first three octets. Default: random ones. */
  subnet?: string;
  release?: EtcdRelease;
  /** Skips fsync, for tests that write a lot and do not measure the disk. */
  noFsync?: boolean;
  /** Pass false to get prepared members only, for example to restore a snapshot into. */
  start?: boolean;
}

export interface EtcdctlOptions extends RunOptions {
  /** Defaults to one member that should be able to answer. */
  member?: Member;
  /** Any URLs, such as a proxy's. */
  endpoints?: string[];
  /** Pass false to get the result of a failed command instead of an error. */
  check?: boolean;
}

export interface ListedMember {
  id: string;
  name: string;
  peerUrls: string[];
  clientUrls: string[];
  isLearner: boolean;
}

const SPARE_OCTETS = Array.from({ length: 11 }, (_, index) => 100 + index);

/** etcdctl prints 64-bit IDs as JSON numbers, which would lose digits. */
function quoteIds(json: string): string {
  return json.replace(/"(ID|cluster_id)":(\d+)/g, (_, key, id) => `"${key}":"${BigInt(id).toString(16)}"`);
}

export class Cluster implements AsyncDisposable {
  /** The members as of the last `refresh`, running or not. */
  members: Member[] = [];
  /** Hexadecimal. */
  id = "";
  authority?: Authority;
  /** The client certificate. Its common name is "root", so it keeps working after `enableAuth`. */
  tls?: TlsFiles;
  /** Set by `enableAuth`. */
  rootPassword?: string;
  readonly folder: TempFolder = tempFolder();
  readonly network: Network = new Network(() => this.#prepared);
  readonly #subnet: Subnet;
  readonly #options: ClusterOptions;
  readonly #prepared: Member[] = [];
  #learners = new Set<Member>();
  #http?: Deno.HttpClient;
  #hostsTaken = 0;
  #sparesTaken = 0;
  #disposed = false;

  constructor(readonly release: EtcdRelease, options: ClusterOptions) {
    this.#options = options;
    this.#subnet = claimSubnet(options.subnet);
  }

  get endpoints(): string[] {
    return this.members.map((member) => member.clientUrl);
  }

  get tlsFlags(): string[] {
    return this.tls ? ["--cacert", this.tls.ca, "--cert", this.tls.cert, "--key", this.tls.key] : [];
  }

  get quorateFlags(): string[] {
    return ["--endpoints", this.endpoints.join(","), ...this.tlsFlags];
  }

  /** An IP address for a proxy or the like, which every member's certificate covers. They repeat after eleven. */
  freeAddress(): string {
    return `${this.#subnet.prefix}.${SPARE_OCTETS[this.#sparesTaken++ % SPARE_OCTETS.length]}`;
  }

  async bootstrap(): Promise<void> {
    if (this.#options.tls) {
      this.authority = await createAuthority(this.folder.file("pki"));
      this.tls = await this.authority.issue("client", { commonName: "root", usage: "client" });
    }
    this.#http = httpClient(this.tls);
    this.members = await Promise.all(Array.from({ length: this.#options.size ?? 3 }, () => this.prepareMember()));
    for (const member of this.members) {
      member.bootstrapFlags = [
        `--initial-cluster=${this.members.map(({ name, peerUrl }) => `${name}=${peerUrl}`).join(",")}`,
        `--initial-cluster-token=${this.#subnet.prefix}`,
      ];
    }
    if (this.#options.start ?? true) await this.start();
  }

  /** Starts every member that is down, all at once, and waits for the cluster. */
  async start(): Promise<void> {
    for (const member of this.members) if (!member.running) await member.start({ wait: false });
    await this.waitHealthy();
    await this.refresh();
  }

  /** A member with an address and certificates, which etcd does not know of and which has not been started. */
  async prepareMember(name?: string): Promise<Member> {
    const { flags = [], quotaBytes, noFsync, grpcOnly } = this.#options;
    const { prefix } = this.#subnet;
    const number = ++this.#hostsTaken;
    const host = `${prefix}.${number}`;
    // Peers check the address a connection comes from, which on loopback is 127.0.0.1.
    const hosts = [host, "127.0.0.1", "localhost", ...SPARE_OCTETS.map((octet) => `${prefix}.${octet}`)];
    const member = new Member({
      name: name ?? `m${number}`,
      host,
      folder: this.folder.file(`member-${number}`),
      release: this.release,
      grpcOnly,
      http: this.#http!,
      flags: [
        ...(quotaBytes ? [`--quota-backend-bytes=${quotaBytes}`] : []),
        ...(noFsync ? ["--unsafe-no-fsync"] : []),
        ...flags,
      ],
      tls: this.authority && {
        server: await this.authority.issue(`server-${number}`, { hosts }),
        peer: await this.authority.issue(`peer-${number}`, { hosts }),
      },
    });
    this.#prepared.push(member);
    // Certificates are issued side by side, and finish in any order.
    this.#prepared.sort((a, b) => a.host.localeCompare(b.host, "en", { numeric: true }));
    return member;
  }

  #responsive(): Member[] {
    return this.#prepared.filter((member) => member.running && !member.frozen && !member.cutOff);
  }

  #responsiveVoters(): Member[] {
    return this.#responsive().filter((member) => this.members.includes(member) && !this.#learners.has(member));
  }

  etcdctl(args: string[], { member, endpoints, check = true, ...options }: EtcdctlOptions = {}): Promise<Result> {
    const urls = endpoints ?? [(member ?? this.#responsiveVoters()[0] ?? this.members[0]).clientUrl];
    const login = this.rootPassword && !this.tls && !args.some((arg) => arg.startsWith("--user"));
    const user = login ? [`--user=root:${this.rootPassword}`] : [];
    const flags = [`--endpoints=${urls.join(",")}`, ...this.tlsFlags, ...user];
    return (check ? mustRun : run)(this.release.etcdctl, [...flags, ...args], options);
  }

  /** Asks etcd for its members and updates `members` and the IDs. Call it after quorate changes the membership. */
  async refresh(member?: Member): Promise<ListedMember[]> {
    const output = await until("the member list", () => this.etcdctl(["member", "list", "-w", "json"], { member }));
    const reply: {
      header: { cluster_id: string };
      members: { ID: string; name?: string; peerURLs: string[]; clientURLs?: string[]; isLearner?: boolean }[];
    } = JSON.parse(quoteIds(output.stdout));
    const listed = reply.members.map((entry) => ({
      id: entry.ID,
      name: entry.name ?? "",
      peerUrls: entry.peerURLs,
      clientUrls: entry.clientURLs ?? [],
      isLearner: entry.isLearner ?? false,
    }));
    this.id = reply.header.cluster_id;
    this.members = [];
    this.#learners = new Set();
    for (const prepared of this.#prepared) {
      const entry = listed.find(({ peerUrls }) => peerUrls.includes(prepared.peerUrl));
      if (!entry) continue;
      prepared.id = entry.id;
      this.members.push(prepared);
      if (entry.isLearner) this.#learners.add(prepared);
    }
    return listed;
  }

  /** Waits until exactly one member that is not stopped, frozen or cut off says that it leads. */
  leader(): Promise<Member> {
    return until("a leader", async () => {
      const candidates = this.#responsive();
      const claims = await Promise.all(candidates.map((m) => m.metric("etcd_server_is_leader").catch(() => 0)));
      const leaders = candidates.filter((_, index) => claims[index] === 1);
      return leaders.length === 1 && leaders[0];
    });
  }

  /** The voters, other than the leader, that are not stopped, frozen or cut off. */
  async followers(): Promise<Member[]> {
    const leader = await this.leader();
    return this.#responsiveVoters().filter((member) => member !== leader);
  }

  async moveLeader(to: Member): Promise<void> {
    await until(`${to.name} to lead`, async () => {
      const leader = await this.leader();
      if (leader !== to) await this.etcdctl(["move-leader", to.id], { member: leader });
      return leader === to;
    });
  }

  /** Waits for the given members; by default, for all that are not stopped, frozen or cut off. */
  async waitHealthy(members = this.#responsive().filter((member) => this.members.includes(member))): Promise<void> {
    await Promise.all(members.map((member) => member.waitHealthy()));
  }

  /** etcd refuses membership changes until every member has been connected for five seconds. */
  #reconfigure(args: string[]): Promise<Result> {
    return until(`etcd to accept "member ${args[0]}"`, () => this.etcdctl(["member", ...args]), { intervalMs: 250 });
  }

  async addMember(options: { name?: string; learner?: boolean; start?: boolean } = {}): Promise<Member> {
    const member = await this.prepareMember(options.name);
    const learner = options.learner ? ["--learner"] : [];
    const { stdout } = await this.#reconfigure(["add", member.name, `--peer-urls=${member.peerUrl}`, ...learner]);
    const peers = stdout.match(/^ETCD_INITIAL_CLUSTER="(.*)"/m)![1];
    member.bootstrapFlags = [`--initial-cluster=${peers}`, "--initial-cluster-state=existing"];
    if (options.start ?? true) {
      // The newcomer exits if the peer it asks has not applied the addition yet.
      await until(`${member.name} to join`, async () => {
        await (member.running ? member.waitHealthy() : member.start());
        return true;
      });
    }
    // Without a quorum, which an unstarted voter can take away, etcd 3.5 may not list its members.
    const quorate = (options.start ?? true) || options.learner || this.#responsiveVoters().length > 1;
    if (quorate) await this.refresh();
    else this.members.push(member);
    return member;
  }

  async removeMember(member: Member): Promise<void> {
    this.members = this.members.filter((other) => other !== member);
    await this.#reconfigure(["remove", member.id]);
    await member.kill();
  }

  async enableAuth(rootPassword: string): Promise<void> {
    await this.etcdctl(["user", "add", `root:${rootPassword}`]);
    await this.etcdctl(["role", "add", "root"]);
    await this.etcdctl(["user", "grant-role", "root", "root"]);
    await this.etcdctl(["auth", "enable"]);
    this.rootPassword = rootPassword;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#disposed) return;
    this.#disposed = true;
    await Promise.all(this.#prepared.map((member) => member.kill()));
    await this.network.heal();
    this.#http?.close();
    this.#subnet[Symbol.dispose]();
    this.folder.remove();
  }
}

export async function startCluster(options: ClusterOptions = {}): Promise<Cluster> {
  const cluster = new Cluster(options.release ?? await defaultEtcd(), options);
  try {
    await cluster.bootstrap();
    return cluster;
  } catch (error) {
    await cluster[Symbol.asyncDispose]();
    throw error;
  }
}
