// Network faults for one cluster, as nftables rules inside the test run's own namespace.
//
// Every loopback connection comes from 127.0.0.1, so rules recognise a sender by its group. A group serves as well as a
// user would, and leaves the process able to read the test's files.
import { tool } from "../../scripts/tools/tool.ts";
import type { Member } from "./member.ts";
import { inNamespace } from "./namespace.ts";
import { mustRun } from "./process.ts";

const DOOMED = "0x51";

/** A process's connections to this port: the address that each leads to, and the port that it comes from. */
export function connectionsOf(pid: number, toPort: number): { host: string; fromPort: number }[] {
  const inodes = new Set<string>();
  for (const { name } of Deno.readDirSync(`/proc/${pid}/fd`)) {
    try {
      inodes.add(Deno.readLinkSync(`/proc/${pid}/fd/${name}`));
    } catch {
      // Closed since the listing.
    }
  }
  return Deno.readTextFileSync("/proc/self/net/tcp").trim().split("\n").slice(1).flatMap((line) => {
    const [, local, remote, , , , , , , inode] = line.trim().split(/\s+/);
    const [hex, remotePort] = remote.split(":");
    const host = hex.match(/../g)!.reverse().map((octet) => parseInt(octet, 16)).join(".");
    const wanted = inodes.has(`socket:[${inode}]`) && parseInt(remotePort, 16) === toPort;
    return wanted ? [{ host, fromPort: parseInt(local.split(":")[1], 16) }] : [];
  });
}

/** Matches replies on the peer connections that a member has open, which carry neither its address nor its group. */
function repliesTo(member: Member, from?: Member): string[] {
  if (!member.running) return [];
  return connectionsOf(member.pid, 2380).filter(({ host }) => (from?.host ?? host) === host)
    .map(({ host, fromPort }) => `ip saddr ${host} tcp sport 2380 tcp dport ${fromPort}`);
}

/** Test files share the namespace, and each counts its groups from the same number, so a group alone is not enough. */
export function sentBy({ gid, host }: Member): string {
  return `meta skgid ${gid} ip daddr ${host.replace(/\d+$/, "0/24")}`;
}

function clientTraffic({ host }: Member): string[] {
  return [`ip daddr ${host} tcp dport != 2380`, `ip saddr ${host} tcp sport != 2380`];
}

export class Network {
  readonly #table = `quorate_${crypto.randomUUID().slice(0, 8)}`;
  readonly #members: () => Member[];
  #used = false;

  constructor(members: () => Member[] = () => []) {
    this.#members = members;
  }

  async #nft(script: string[]): Promise<string> {
    if (!inNamespace()) {
      throw new Error("Network faults run only in a namespace made for the tests: use `deno task test` as root");
    }
    return (await mustRun(await tool("nft"), ["-f", "-"], { stdin: script.join("\n") + "\n" })).stdout;
  }

  /** Drops the packets that match any of these nftables expressions. */
  async drop(...matches: string[]): Promise<void> {
    const table = `inet ${this.#table}`;
    // Packets are marked on the way out and dropped on the way in: a drop on the way out is reported to the sender.
    await this.#nft([
      `add table ${table}`,
      `add chain ${table} sent { type filter hook output priority 0; }`,
      `add chain ${table} received { type filter hook input priority 0; }`,
      `flush chain ${table} received`,
      `add rule ${table} received meta mark ${DOOMED} counter drop`,
      ...matches.map((match) => `add rule ${table} sent ${match} meta mark set ${DOOMED}`),
    ]);
    this.#used = true;
  }

  /** Drops everything to and from the member, as if its machine had lost power. */
  async blackHole(member: Member): Promise<void> {
    const { host } = member;
    await this.drop(`ip daddr ${host}`, `ip saddr ${host}`, sentBy(member), ...repliesTo(member));
    member.cutOff = true;
  }

  /** Cuts the member off from its peers. Clients still reach it. */
  async isolate(member: Member): Promise<void> {
    await this.drop(
      `ip daddr ${member.host} tcp dport 2380`,
      `ip saddr ${member.host} tcp sport 2380`,
      `${sentBy(member)} tcp dport 2380`,
      ...repliesTo(member),
    );
    member.cutOff = true;
  }

  /** Drops what `from` sends on the connections it opens to `to`. Those that `to` opens keep working. */
  dropOneWay(from: Member, to: Member): Promise<void> {
    return this.drop(`meta skgid ${from.gid} ip daddr ${to.host}`);
  }

  /** Cuts the link between two members, who both still reach the others. */
  async cutLink(a: Member, b: Member): Promise<void> {
    const matches = (from: Member, to: Member): string[] => [
      `meta skgid ${from.gid} ip daddr ${to.host}`,
      ...repliesTo(from, to),
    ];
    await this.drop(...matches(a, b), ...matches(b, a));
  }

  /** Drops the member's client traffic. It stays a healthy part of the cluster. */
  blockClients(member: Member): Promise<void> {
    return this.drop(...clientTraffic(member));
  }

  /** Drops the next packet that carries data to the member's client port. `dropped` tells when it has come. */
  dropOnePacket({ host }: Member): Promise<void> {
    // numgen counts the packets that get as far as it, from 0.
    return this.drop(`ip daddr ${host} tcp dport 2379 tcp flags & psh == psh numgen inc mod 1000000000 == 0`);
  }

  /** Drops this share (0 to 1) of the members' client traffic at random, both ways. */
  losePackets(members: Member[], share: number): Promise<void> {
    const atRandom = `numgen random mod 1000000 < ${Math.round(share * 1e6)}`;
    return this.drop(...members.flatMap(clientTraffic).map((match) => `${match} ${atRandom}`));
  }

  /** The number of packets dropped since the last fault was added. */
  async dropped(): Promise<number> {
    if (!this.#used) return 0;
    return Number((await this.#nft([`list chain inet ${this.#table} received`])).match(/packets (\d+)/)![1]);
  }

  /** Keeps processes that were started with this `gid` from reaching the hosts. */
  blockDirect(gid: number, hosts: string[]): Promise<void> {
    return this.drop(...hosts.map((host) => `meta skgid ${gid} ip daddr ${host}`));
  }

  /** Removes every rule. */
  async heal(): Promise<void> {
    if (!this.#used) return;
    await this.#nft([`delete table inet ${this.#table}`]);
    this.#used = false;
    for (const member of this.#members()) member.cutOff = false;
  }
}
