// Injects one fault, holds it, and undoes it.
import { sleepUnlessAborted } from "../../../lib/sys/time.ts";
import type { Member } from "../../../tests/rig/member.ts";
import { Network, sentBy } from "../../../tests/rig/network.ts";
import { type Child, lastLines, spawn } from "../../../tests/rig/process.ts";
import type { Fault } from "../history.ts";
import type { MemberFault, ProxyFault, Step } from "../schedule.ts";
import type { Stage, StagedProxy } from "./stage.ts";

type Undo = () => Promise<unknown> | void;

interface Injector {
  effect: Fault["effect"];
  inject(member: Member, other: Member, stage: Stage): Promise<Undo> | Undo;
}

/** Each fault has an nftables table of its own, so that they end independently. */
function onNetwork(
  effect: Fault["effect"],
  apply: (network: Network, member: Member, other: Member) => Promise<void>,
): Injector {
  return {
    effect,
    async inject(member, other) {
      const network = new Network(() => [member]);
      await apply(network, member, other);
      return () => network.heal();
    },
  };
}

/** Slow links are made by dropping some packets: TCP turns that into delay, and it needs no netem in the kernel. */
function lossy(condition: string): Injector {
  return onNetwork(
    "lossy",
    (network, member) =>
      network.drop(...[`ip daddr ${member.host}`, sentBy(member)].map((match) => `${match} ${condition}`)),
  );
}

function stopping(stop: (member: Member) => Promise<void>): Injector {
  return {
    effect: "down",
    async inject(member, _, stage) {
      await stop(member);
      return () => revive(stage, member);
    },
  };
}

/** A new, empty cluster on the member's client address and certificate, as after a wipe and a careless restart. */
function startImpostor(member: Member, stage: Stage): Child {
  const peerUrl = `http://${member.host}:2381`;
  const tls = member.tls?.server;
  return spawn(member.release.etcd, [
    `--name=${member.name}`,
    `--data-dir=${stage.cluster.folder.file(`impostor-${member.name}`)}`,
    `--listen-client-urls=${member.clientUrl}`,
    `--advertise-client-urls=${member.clientUrl}`,
    `--listen-peer-urls=${peerUrl}`,
    `--initial-advertise-peer-urls=${peerUrl}`,
    `--initial-cluster=${member.name}=${peerUrl}`,
    // Alone, it need not wait a second to elect itself.
    "--heartbeat-interval=20",
    "--election-timeout=100",
    ...(tls ? [`--cert-file=${tls.cert}`, `--key-file=${tls.key}`, `--trusted-ca-file=${tls.ca}`] : []),
  ]);
}

const INJECTORS: Record<MemberFault | "stop", Injector> = {
  "kill": stopping((member) => member.kill()),
  "stop": stopping((member) => member.stop()),
  "freeze": {
    effect: "down",
    inject(member) {
      member.freeze();
      return () => member.thaw();
    },
  },
  "black-hole": onNetwork("down", (network, member) => network.blackHole(member)),
  "isolate": onNetwork("down", (network, member) => network.isolate(member)),
  "block-clients": onNetwork("partial", (network, member) => network.blockClients(member)),
  "cut-link": onNetwork("partial", (network, member, other) => network.cutLink(member, other)),
  "one-way": onNetwork("partial", (network, member, other) => network.dropOneWay(member, other)),
  "packet-loss": lossy("numgen random mod 100 lt 15"),
  "rate-limit": lossy("limit rate over 16 kbytes/second"),
  "impostor": {
    effect: "down",
    async inject(member, _, stage) {
      await member.kill();
      const impostor = startImpostor(member, stage);
      const undo = (): Promise<void> => impostor.kill().then(() => revive(stage, member));
      // The fault's time counts from when it answers.
      await impostor.waitFor("the impostor to answer", () => member.get("/version")).catch(async (error) => {
        await undo();
        throw error;
      });
      return undo;
    },
  },
};

export async function revive(stage: Stage, member: Member): Promise<void> {
  if (!member.running && stage.monitor.isListed(member)) await member.start({ wait: false });
}

/** Keeps the member under a fault for as long as `during` takes. */
export async function underFault(
  stage: Stage,
  kind: keyof typeof INJECTORS,
  member: Member,
  during: () => Promise<unknown>,
  pick = 0,
): Promise<void> {
  const { effect, inject } = INJECTORS[kind];
  const others = stage.monitor.voters.filter((other) => other !== member);
  stage.taken.add(member);
  let undo: Undo | undefined;
  try {
    try {
      undo = await inject(member, others[pick % others.length], stage);
    } catch (error) {
      // A member that was removed a moment ago exits by itself, and leaves nothing to disturb.
      await stage.monitor.refresh();
      if (stage.monitor.isListed(member) && others.every((other) => stage.monitor.isListed(other))) throw error;
      return;
    }
    await stage.record({ kind, target: member.id, effect }, during);
  } finally {
    await undo?.();
    stage.taken.delete(member);
  }
}

export function disturbMember(stage: Stage, kind: MemberFault, step: Step): Promise<void> {
  const hold = (): Promise<unknown> => sleepUnlessAborted(step.holdMs, stage.ending);
  return stage.withVoter(step, (member) => underFault(stage, kind, member, hold, step.pick));
}

export function requireRunning({ name, process }: StagedProxy): void {
  if (!process.child.running) throw new Error(`${name} ended by itself:\n${lastLines(process.log(), 10)}`);
}

export function disturbProxy(stage: Stage, kind: ProxyFault, { pick, holdMs }: Step): Promise<void> {
  const proxy = stage.proxies[pick % stage.proxies.length];
  const { name, process, earlier } = proxy;
  return stage.record({ kind, target: name, effect: "proxy-down" }, async () => {
    requireRunning(proxy);
    if (kind === "proxy-freeze") {
      process.child.freeze();
      await sleepUnlessAborted(holdMs, stage.ending);
      return process.child.signal("SIGCONT");
    }
    const { code } = await (kind === "proxy-kill" ? process.kill() : process.stop());
    if (kind === "proxy-restart" && code !== 0) throw new Error(`${name} answered SIGTERM with exit ${code}`);
    await sleepUnlessAborted(holdMs, stage.ending);
    earlier.push(process.child);
    await process.start({ wait: "healthz" });
  });
}
