// Nodes, disks and a network in miniature. Only the start rule is real; the steps around it follow member/entry.ts.
import * as fc from "fast-check";

const urlOf = (address) => `https://${address}:2380`;
const isMost = (some, all) => 2 * some.length > all.length;
const HEALING_ROUNDS = 300;

const index = fc.nat(4);
const event = fc.oneof(
  { weight: 8, arbitrary: fc.tuple(fc.constant("advance"), index, fc.integer({ min: 1, max: 12 })) },
  { weight: 5, arbitrary: fc.tuple(fc.constant("rounds"), fc.integer({ min: 1, max: 30 })) },
  { weight: 4, arbitrary: fc.tuple(fc.constantFrom("boot", "write"), index) },
  { weight: 2, arbitrary: fc.tuple(fc.constant("crash"), index) },
  { weight: 2, arbitrary: fc.tuple(fc.constant("wipe"), index, fc.constantFrom("machine", "data")) },
  { weight: 1, arbitrary: fc.tuple(fc.constant("split"), fc.nat(31)) },
  { weight: 3, arbitrary: fc.tuple(fc.constantFrom("mend", "bootAll", "sweep")) },
);

export const histories = fc.record({
  size: fc.integer({ min: 3, max: 5 }),
  /** The first three nodes know only each other, as in a cluster that has grown. */
  grown: fc.boolean(),
  events: fc.array(event, { maxLength: 120, size: "max" }),
});

export class World {
  /** The steps that the rule has given. */
  taken = new Set();
  #clusters = [];
  #acknowledged = [];
  #serial = 0;

  /** With `reckless`, wipes may take the majority too, and only "never two clusters" is promised. */
  constructor(decide, { size, grown }, { reckless = false } = {}) {
    Object.assign(this, { decide, reckless });
    const addresses = Array.from({ length: size }, (_, index) => `10.0.0.${index + 1}`);
    this.nodes = addresses.map((address, index) => ({
      name: `n${index + 1}`,
      address,
      peers: grown && !reckless && index < 3 ? addresses.slice(0, 3) : addresses,
      side: 0,
      disk: {},
    }));
  }

  /** Throws at the first broken promise. */
  play(events) {
    for (const [name, ...args] of events) {
      this[name](...args);
      this.#check();
    }
  }

  boot(index) {
    const node = this.#node(index);
    node.process ??= this.#live(node);
  }

  bootAll() {
    for (const index of this.nodes.keys()) this.boot(index);
  }

  advance(index, steps) {
    for (let step = 0; step < steps; step++) this.#node(index).process?.next();
  }

  rounds(count) {
    for (let round = 0; round < count; round++) for (const node of this.nodes) node.process?.next();
  }

  crash(index) {
    Object.assign(this.#node(index), { process: undefined, runs: false });
  }

  wipe(index, extent) {
    const node = this.#node(index);
    if (!this.#mayWipe(node)) return;
    this.crash(index);
    node.disk = extent === "machine" ? {} : { ...node.disk, data: undefined };
    node.lost = true;
  }

  split(mask) {
    this.nodes.forEach((node, index) => node.side = mask >> index & 1);
  }

  mend() {
    this.split(0);
  }

  write(index) {
    const node = this.#node(index);
    const cluster = node.runs && node.disk.data.cluster;
    if (!cluster?.opened || !this.#catchUp(cluster, node)) return;
    const key = ++this.#serial;
    for (const each of this.#running(cluster, node)) each.disk.data.keys = [...each.disk.data.keys, key];
    this.#acknowledged.push(key);
  }

  /** The leader's node clears a learner that it cannot hear. */
  sweep() {
    for (const node of this.nodes.filter(({ runs }) => runs)) {
      const { cluster } = node.disk.data;
      if (!this.#catchUp(cluster, node)) continue;
      cluster.members = cluster.members.filter((member) => !member.learner || this.#answers(member, node));
    }
  }

  /** Ends the faults. The operator does nothing more than a refusal asks for. */
  heal() {
    this.mend();
    this.bootAll();
    for (let round = 0; round < HEALING_ROUNDS && !this.#isWhole(); round++) {
      this.play([["rounds", 1]]);
      const remedy = this.nodes.some(({ plan }) => plan?.step === "refuse" && plan.why.includes("node up --peers"));
      if (remedy) { for (const node of this.nodes) node.peers = this.nodes.map(({ address }) => address); }
    }
    if (this.#isWhole()) return;
    throw new Error(`no convergence: ${this.nodes.map(({ name, plan }) => `${name}: ${plan?.why}`).join("; ")}`);
  }

  #node(index) {
    return this.nodes[index % this.nodes.length];
  }

  #voters(cluster) {
    return cluster.members.filter(({ learner }) => !learner);
  }

  #holder(member) {
    return this.nodes.find(({ disk }) => disk.data?.memberId === member.id);
  }

  #answers(member, asker) {
    const node = this.#holder(member);
    return node !== undefined && node.runs === true && node.side === asker.side;
  }

  #running(cluster, asker) {
    return cluster.members.filter((member) => this.#answers(member, asker)).map((member) => this.#holder(member));
  }

  #hasQuorum(cluster, asker) {
    const voters = this.#voters(cluster);
    return isMost(voters.filter((member) => this.#answers(member, asker)), voters);
  }

  /** Where there is a quorum, its longest log becomes that of every member in reach. */
  #catchUp(cluster, asker) {
    if (!this.#hasQuorum(cluster, asker)) return false;
    const logs = this.#running(cluster, asker).map(({ disk }) => disk.data);
    const { keys } = logs.reduce((a, b) => b.keys.length > a.keys.length ? b : a);
    for (const log of logs) log.keys = keys;
    return true;
  }

  #mayWipe(node) {
    const others = this.nodes.filter((other) => other !== node);
    const cluster = this.#clusters.at(-1);
    // No rule could know of a cluster that every disk has forgotten.
    if (this.reckless) return !cluster?.opened || others.some(({ disk }) => disk.been);
    if (!cluster || node.disk.founding) return true;
    const voters = this.#voters(cluster);
    return isMost(others.filter(({ lost }) => !lost), this.nodes) &&
      isMost(voters.filter((member) => others.includes(this.#holder(member))), voters);
  }

  #check() {
    const alive = new Set([
      ...this.#clusters.filter(({ opened }) => opened),
      ...this.nodes.flatMap(({ disk }) => disk.data?.cluster ?? []),
    ]);
    if (alive.size > 1) throw new Error(`two clusters: ${[...alive].map(({ id }) => id).join(" and ")}`);
    const kept = this.nodes.some(({ disk }) => (disk.data?.keys.length ?? 0) === this.#acknowledged.length);
    if (!kept && !this.reckless) throw new Error("lost data: no disk has every acknowledged write");
  }

  #isWhole() {
    const cluster = this.#clusters.at(-1);
    return cluster?.opened && cluster.members.length === this.nodes.length &&
      this.#voters(cluster).filter((member) => this.#answers(member, this.nodes[0])).length === this.nodes.length &&
      this.nodes.every(({ disk }) => String(disk.data.keys) === String(this.#acknowledged));
  }

  /** A node's process. It may be killed, and the world may change, at each `yield`. */
  *#live(node) {
    while (true) {
      const plan = node.plan = this.decide(yield* this.#gather(node));
      this.taken.add(plan.step);
      yield;
      if (yield* this.#prepare(node, plan)) yield* this.#serve(node);
    }
  }

  *#gather(node) {
    const { name, address, peers, disk } = node;
    const known = new Set(disk.founding ? [] : [disk.authority]);
    const others = [];
    for (const other of this.nodes.filter((other) => other !== node && peers.includes(other.address))) {
      const heard = other.process && other.side === node.side;
      const said = heard ? { peers: other.peers, been: other.disk.been === true, aheadMs: 0 } : undefined;
      others.push({ address: other.address, said, problem: "it does not answer" });
      if (heard && !other.disk.founding) known.add(other.disk.authority);
      yield;
    }
    const clusters = [...known].filter((cluster) => cluster && this.#hasQuorum(cluster, node)).map((cluster) => ({
      clusterId: cluster.id,
      members: cluster.members.map((member) => ({ ...member, answers: this.#answers(member, node) })),
      lists: this.nodes.filter(({ name }) => this.#voters(cluster).some((member) => member.name === name)),
    }));
    return {
      ...{ name, address, peerUrl: urlOf(address), peers, clusters, others, succeeded: [] },
      data: disk.data && { clusterId: disk.data.cluster.id, memberId: disk.data.memberId },
      been: disk.been === true,
      founding: disk.founding !== undefined,
      joining: disk.joining === true,
      orders: { found: false, rejoin: false, left: false },
    };
  }

  /** Says whether etcd is to be started. */
  *#prepare(node, { step, clusterId, member }) {
    if (!["found", "join", "replace", "set-aside"].includes(step)) return step === "start";
    const { disk } = node;
    disk.been = true;
    // One write sets both for a founder, or a crash between them would leave a veteran of no cluster.
    if (step === "found") disk.founding ??= this.#newCluster(node);
    yield;
    disk.data = undefined;
    yield;
    if (step === "set-aside") return false;
    const cluster = disk.authority = step === "found"
      ? disk.founding
      : this.#clusters.find(({ id }) => id === clusterId);
    yield;
    if (step !== "found") {
      Object.assign(disk, { founding: undefined, joining: true });
      yield;
      if (!this.#catchUp(cluster, node)) return false;
    }
    if (step === "replace") {
      cluster.members = cluster.members.filter(({ id }) => id !== member.id);
      return false;
    }
    let own = cluster.members.find(({ peerUrls }) => peerUrls[0] === urlOf(node.address));
    if (!own && cluster.members.some(({ learner }) => learner)) return false;
    if (!own) cluster.members.push(own = this.#newMember(node, true));
    yield;
    disk.data = { cluster, memberId: own.id, keys: [] };
    return true;
  }

  *#serve(node) {
    const { disk, disk: { data: { cluster, memberId } } } = node;
    for (node.runs = true; node.runs;) {
      yield;
      if (!this.#catchUp(cluster, node)) continue;
      const own = cluster.members.find(({ id }) => id === memberId);
      if (!own) node.runs = false;
      else if (!own.started) Object.assign(own, { started: true, name: node.name });
      else if (own.learner) own.learner = false;
      else if (disk.joining || disk.founding) disk.joining = disk.founding = undefined;
      else {
        node.lost = false;
        cluster.opened ||= isMost(this.#voters(cluster), node.peers);
      }
    }
  }

  #newMember({ address }, learner) {
    return { id: `m${++this.#serial}`, name: "", peerUrls: [urlOf(address)], clientUrls: [], learner, started: false };
  }

  #newCluster(founder) {
    this.#clusters.push({ id: `c${++this.#serial}`, members: [this.#newMember(founder, false)], opened: false });
    return this.#clusters.at(-1);
  }
}
