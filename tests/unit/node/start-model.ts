// Nodes, disks and a network in miniature. Every decision, every transition and their order are the product's own rules.
// The model supplies only what an action does to a disk or to etcd, and may kill a node after any of them.
import { caDigest, livingAuthorities, successorOf } from "../../../lib/node/rules/authority.ts";
import { ownMemberId, refuseLastVoter } from "../../../lib/node/rules/leave.ts";
import { judgeReset } from "../../../lib/node/rules/reset.ts";
import { decideRound } from "../../../lib/node/rules/round.ts";
import { startActions } from "../../../lib/node/rules/start-actions.ts";
import { authorityToShare, decideStart, knownAuthorities } from "../../../lib/node/rules/start.ts";
import { hasEverJoined, NEW_NODE, transitions } from "../../../lib/node/rules/state.ts";

export const REAL_RULES = { decideStart, startActions, decideRound };

const urlOf = (address) => `https://${address}:2380`;
const isMost = (some, all) => 2 * some.length > all.length;
const succeeds = (work) => {
  try {
    return work(), true;
  } catch (error) {
    if (error.kind !== "refused") throw error;
    return false;
  }
};
const HEALING_ROUNDS = 600;
const CA = { cert: "the CA", key: "" };
const TRUSTS = [caDigest(CA.cert)];

export class World {
  /** The steps that the start rule has given, and what the operator has done. */
  taken = new Set();
  #clusters = [];
  #acknowledged = [];
  #serial = 0;

  /** With `reckless`, wipes may take the majority too, and only "never two clusters" is promised. */
  constructor(rules, { size, grown }, { reckless = false } = {}) {
    Object.assign(this, { rules, reckless });
    const addresses = Array.from({ length: size }, (_, index) => `10.0.0.${index + 1}`);
    this.nodes = addresses.map((address, index) => ({
      name: `n${index + 1}`,
      address,
      peers: grown && !reckless && index < 3 ? addresses.slice(0, 3) : addresses,
      side: 0,
      disk: { state: NEW_NODE },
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
    Object.assign(this.#node(index), { process: undefined, runs: false, plan: undefined });
  }

  wipe(index, extent) {
    const node = this.#node(index);
    if (!this.#mayWipe(node)) return;
    this.crash(index);
    node.disk = extent === "machine" ? { state: NEW_NODE } : { ...node.disk, data: undefined };
    node.lost = true;
    if (this.nodes.length === 1) this.#acknowledged = [];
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
    if (!cluster || cluster.givenUp || !node.disk.authority.opened || !this.#catchUp(cluster, node)) return;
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

  /** `node up`. The operator asks for a rejoin only where the cluster can spare that node's data. */
  up(index, wantsRejoin) {
    const node = this.#node(index);
    const { disk } = node;
    const rejoin = wantsRejoin && (disk.data?.cluster.givenUp || this.#mayWipe(node));
    const loneAndEmpty = this.nodes.length === 1 && !disk.data;
    // For a lone node, these are the operator's word that it may start empty.
    if (loneAndEmpty && (rejoin || disk.state.phase.name === "empty")) this.#giveUp(this.#current);
    this.crash(index);
    disk.state = transitions.permit({ loneAndEmpty, proxy: false, rejoin })(disk.state);
    node.lost ||= rejoin;
    this.boot(index);
  }

  /** `node leave`, which is killed after so many of its three steps. */
  leave(index, steps) {
    const node = this.#node(index);
    const { disk, disk: { state, data } } = node;
    const cluster = data?.cluster;
    if (!cluster?.stored?.opened || this.reckless || !this.#mayWipe(node) || !this.#catchUp(cluster, node)) return;
    const id = ownMemberId({ state, clusterId: cluster.id, data: { ...data, clusterId: cluster.id }, remembered: [] });
    const member = cluster.members.find((each) => each.id === id);
    if (member && !succeeds(() => refuseLastVoter(member, cluster.members))) return;
    const rest = { members: cluster.members.filter((each) => each !== member) };
    if (!this.#hasQuorum(rest, node)) return;
    Object.assign(cluster, rest);
    node.lost = true;
    this.taken.add("leave");
    if (steps < 2) return;
    this.crash(index);
    disk.state = transitions.leave(state);
    if (steps > 2) disk.data = undefined;
  }

  /** `node reset`, after the loss of some nodes, which the operator names truthfully. */
  reset(index, lostMask) {
    const node = this.#node(index);
    const { disk, disk: { data, authority } } = node;
    if (!data || data.cluster !== this.#current || !authority.opened || this.reckless) return;
    this.nodes.forEach((other, at) =>
      other !== node && (lostMask >> at & 1 || other.side !== node.side) && this.crash(at)
    );
    if (this.#hasQuorum(data.cluster, node)) return;
    const logOf = ({ disk }) => ({ term: 1, index: disk.data.keys.length });
    const voters = this.#voters(data.cluster).map((member) => {
      const holder = this.#holder(member);
      const log = holder?.process && holder.side === node.side ? logOf(holder) : undefined;
      return { ...member, self: holder === node, runs: this.#answers(member, node), log };
    });
    if (!succeeds(() => judgeReset(voters, logOf(node), voters.filter(({ runs }) => !runs).map(({ id }) => id)))) {
      return;
    }
    this.crash(index);
    this.#giveUp(data.cluster);
    const cluster = this.#newCluster(`c${++this.#serial}`, node);
    cluster.stored = data.cluster.stored;
    node.disk = {
      state: transitions.reset([], { request: "", peers: node.peers })(disk.state),
      authority: successorOf(authority, cluster.id),
      data: { cluster, memberId: cluster.members[0].id, keys: data.keys },
    };
    this.#acknowledged = [...data.keys];
    for (const other of this.nodes) other.lost = other !== node;
    this.taken.add("reset");
  }

  /** Ends the faults. The operator does nothing more than a node's status, or the log of a split, asks for. */
  heal() {
    this.mend();
    this.bootAll();
    for (let round = 0; round < HEALING_ROUNDS && !this.#isWhole(); round++) {
      this.play([["rounds", 1]]);
      this.nodes.forEach((node, index) => {
        const why = node.plan?.why ?? "";
        if (why.includes("node up --peers")) {
          for (const each of this.nodes) each.peers = this.nodes.map(({ address }) => address);
        } else if (why.includes('--rejoin"') && (!node.disk.state.mayRejoin || node.peers.length === 1)) {
          this.#rejoin(index);
        } else if (why.includes('"quorate node up"')) this.up(index, false);
        else if (node.runs && node.disk.data.cluster.givenUp) this.#rejoin(index);
      });
    }
    if (this.#isWhole()) return;
    throw new Error(`no convergence: ${this.nodes.map(({ name, plan }) => `${name}: ${plan?.why}`).join("; ")}`);
  }

  #rejoin(index) {
    const { reckless } = this;
    this.reckless = true;
    this.up(index, true);
    this.reckless = reckless;
  }

  get #current() {
    return this.#clusters.findLast(({ givenUp }) => !givenUp);
  }

  #giveUp(cluster) {
    if (cluster?.stored?.opened) cluster.givenUp = true;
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
    if (this.nodes.length === 1) return true;
    const others = this.nodes.filter((other) => other !== node);
    const cluster = this.#current;
    // No rule could know of a cluster that every disk has forgotten.
    if (this.reckless) return !cluster?.stored?.opened || others.some(({ disk }) => hasEverJoined(disk.state));
    if (!cluster || node.disk.state.phase.name === "founding") return true;
    const voters = this.#voters(cluster);
    const kept = others.filter(({ lost }) => !lost);
    return isMost(kept, this.nodes) && isMost(voters.filter((member) => kept.includes(this.#holder(member))), voters);
  }

  #check() {
    const alive = new Set([
      ...this.#clusters.filter(({ stored }) => stored?.opened),
      ...this.nodes.flatMap(({ disk }) => disk.data?.cluster ?? []),
    ].filter(({ givenUp }) => !givenUp));
    if (alive.size > 1) throw new Error(`two clusters: ${[...alive].map(({ id }) => id).join(" and ")}`);
    const isWhole = ({ disk }) => this.#acknowledged.every((key) => disk.data?.keys.includes(key));
    if (!this.nodes.some(isWhole) && !this.reckless) throw new Error("lost data: no disk has every acknowledged write");
  }

  #isWhole() {
    const cluster = this.#current;
    return cluster?.stored?.opened && cluster.members.length === this.nodes.length &&
      this.#voters(cluster).filter((member) => this.#answers(member, this.nodes[0])).length === this.nodes.length &&
      this.nodes.every(({ disk }) => String(disk.data.keys) === String(this.#acknowledged));
  }

  /** A node's process. It may be killed, and the world may change, at each `yield`. */
  *#live(node) {
    while (true) {
      const facts = yield* this.#gather(node);
      const plan = node.plan = this.rules.decideStart(facts);
      this.taken.add(plan.step);
      for (const action of this.rules.startActions(plan, facts, `t${++this.#serial}`)) {
        yield;
        if (!(yield* this.#perform(node, action))) break;
      }
      yield;
      if (node.runs) yield* this.#serve(node);
    }
  }

  #greet(node, other) {
    if (!other.process || other.side !== node.side) return { address: other.address, problem: "it does not answer" };
    const said = { peers: other.peers, hasEverJoined: hasEverJoined(other.disk.state), aheadMs: 0, state: "" };
    return { address: other.address, said: { ...said, authority: authorityToShare(other.disk) } };
  }

  #peersOf(node) {
    const knows = ({ address }) => node.peers.includes(address) || node.disk.remembered?.includes(urlOf(address));
    return this.nodes.filter((other) => other !== node && knows(other));
  }

  *#gather(node) {
    const { name, address, peers, disk: { state, authority, data } } = node;
    const others = [];
    for (const other of this.#peersOf(node)) {
      others.push(this.#greet(node, other));
      yield;
    }
    const known = livingAuthorities(knownAuthorities({ state, authority, others })).map(({ clusterId }) => clusterId);
    const clusters = this.#clusters.filter((each) => known.includes(each.id) && this.#hasQuorum(each, node))
      .map((cluster) => ({
        clusterId: cluster.id,
        members: cluster.members.map((member) => ({ ...member, answers: this.#answers(member, node) })),
        databaseBytes: 0,
        lists: this.nodes.filter(({ name }) => this.#voters(cluster).some((member) => member.name === name)),
      }));
    const owner = data && { clusterId: data.cluster.id, memberId: data.memberId };
    const disk = { data: owner, freeBytes: Infinity, lastList: [], nowMs: 0 };
    return { name, address, peerUrl: urlOf(address), peers, clusters, others, state, authority, ...disk };
  }

  /** False if the action fails, which ends the list. */
  *#perform(node, action) {
    const { disk } = node;
    const cluster = this.#clusters.find(({ id }) => id === disk.authority?.clusterId);
    switch (action.do) {
      case "save":
        return disk.state = action.transition(disk.state);
      case "adopt":
        return disk.authority = action.authority;
      case "set-data-aside":
      case "delete-founding-data":
        return !(disk.data = undefined);
      case "remove-member":
        return this.#catchUp(cluster, node) &&
          (cluster.members = cluster.members.filter(({ id }) => id !== action.member.id));
      case "found": {
        const clusterId = `c${disk.state.phase.token}`;
        disk.authority = { clusterId, succeeds: [], generation: 1, opened: false, ca: CA };
        yield;
        const founded = this.#newCluster(clusterId, node);
        disk.data = { cluster: founded, memberId: founded.members[0].id, keys: [] };
        return node.runs = true;
      }
      case "join": {
        let own = cluster.members.find(({ peerUrls }) => peerUrls[0] === urlOf(node.address));
        if (!this.#catchUp(cluster, node) || (!own && cluster.members.some(({ learner }) => learner))) return false;
        if (!own) cluster.members.push(own = this.#newMember(node, true));
        yield;
        disk.data = { cluster, memberId: own.id, keys: [] };
        return node.runs = true;
      }
      case "start":
        return node.runs = true;
    }
  }

  *#serve(node) {
    const { disk, disk: { data: { cluster, memberId } } } = node;
    for (let settled = false; node.runs; yield) {
      const own = cluster.members.find(({ id }) => id === memberId);
      const quorum = this.#catchUp(cluster, node);
      if (quorum && own) Object.assign(own, { started: true, name: node.name });
      if (quorum && own) disk.remembered = cluster.members.flatMap(({ peerUrls }) => peerUrls);
      const { stored } = cluster;
      const { actions, then } = this.rules.decideRound({
        ...{ state: disk.state, authority: disk.authority, peers: node.peers, peerUrl: urlOf(node.address), memberId },
        etcd: { version: "3.7.0", trusts: TRUSTS },
        members: quorum
          ? cluster.members.map((each) => ({ ...each, up: !each.learner && this.#answers(each, node) }))
          : undefined,
        stored: { authority: stored },
        others: this.#peersOf(node).map((other) => this.#greet(node, other)),
        settled,
      });
      for (const action of actions) {
        yield;
        if (action.do === "save" || action.do === "adopt") yield* this.#perform(node, action);
        else if (!this.#catchUp(cluster, node)) break;
        if (action.do === "promote") own.learner = false;
        if (action.do === "store-authority" && cluster.stored === stored) cluster.stored = action.authority;
        if (action.do === "settle") [settled, node.lost] = [true, disk.state.mayRejoin || cluster.givenUp];
      }
      if (then === "stop") node.runs = false;
    }
  }

  #newMember({ address }, learner) {
    return { id: `${++this.#serial}`, name: "", peerUrls: [urlOf(address)], clientUrls: [], learner, started: false };
  }

  /** A founding that is resumed makes the same cluster again. */
  #newCluster(id, founder) {
    const earlier = this.#clusters.find((cluster) => cluster.id === id);
    if (earlier?.stored?.opened) throw new Error(`two clusters: ${id} is founded anew`);
    const cluster = { id, members: [this.#newMember(founder, false)] };
    this.#clusters = [...this.#clusters.filter((each) => each !== earlier), cluster];
    return cluster;
  }
}
