// Changes and maintains the members through quorate's commands, and records what those did to the voters.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { sleep, sleepUnlessAborted } from "../../../lib/sys/time.ts";
import type { Member } from "../../../tests/rig/member.ts";
import { quorate } from "../../../tests/rig/quorate.ts";
import { EXIT_UNKNOWN, runCommand } from "../commands.ts";
import type { Command, Reduction } from "../history.ts";
import type { Stage } from "./stage.ts";

/** A command that is run again must succeed within this many tries once the faults are over. */
const TRIES_WHEN_CALM = 4;

export class Operator {
  /** A removal that was sent but not read back may take effect during a later try. */
  readonly #unsettledSince = new Map<Member, number>();

  constructor(readonly stage: Stage) {}

  run(name: string, args: string[], timeoutMs?: number): Promise<Command> {
    const { cluster, monitor, history } = this.stage;
    const endpoints = monitor.voters.map(({ clientUrl }) => clientUrl).join(",");
    const flags = ["--endpoints", endpoints, ...cluster.tlsFlags, "--cluster-id", history.clusterId];
    return runCommand(
      this.stage,
      { name, args, timeoutMs },
      (words, options) => quorate([...words, ...flags, ...args], options),
    );
  }

  /** Every command is safe to run again, so that is all the recovery there is. */
  async #insist(what: string, attempt: () => Promise<boolean>): Promise<void> {
    for (let calmTries = 0; calmTries < TRIES_WHEN_CALM; await sleep(500)) {
      if (this.stage.ending.aborted) calmTries++;
      if (await attempt()) return;
    }
    throw new Error(`could not ${what} after the faults had ended`);
  }

  #reduced(kind: Reduction["kind"], member: Member, { name, start, end }: Command): void {
    this.stage.history.reductions.push({ kind, command: name, memberId: member.id, start, end });
  }

  /** A command that failed may still have removed the member, which the list then shows. */
  async #removing(member: Member, name: string, args: string[], timeoutMs?: number): Promise<Command> {
    const { monitor, history } = this.stage;
    const wasListed = monitor.isListed(member);
    const command = await this.run(name, [member.id, ...args], timeoutMs);
    // Without a quorum no fresh list comes, and the caller may be holding the faults that keep it away.
    if (command.code !== 0) await sleep(1000);
    const start = this.#unsettledSince.get(member) ?? command.start;
    if (command.code === EXIT_UNKNOWN) this.#unsettledSince.set(member, start);
    if (wasListed && (command.code === 0 || !monitor.isListed(member))) {
      this.#reduced("remove", member, { ...command, start });
    }
    if (command.code !== 0) return command;
    await monitor.refresh();
    if (monitor.isListed(member)) history.mishaps.push(`"${name}" left ${member.id} listed`);
    return command;
  }

  async tryToRemove(member: Member, timeoutMs?: number): Promise<boolean> {
    return (await this.#removing(member, "member remove", ["--live"], timeoutMs)).code === 0;
  }

  /** Leaves the member as it is when the time is up. */
  async remove(member: Member): Promise<void> {
    while (!await this.tryToRemove(member) && await sleepUnlessAborted(500, this.stage.ending));
  }

  /** Joins a new member, in place of `replaced` if given. It stays a learner for at least `lingerMs`. */
  async join(lingerMs: number, replaced?: Member): Promise<void> {
    const { cluster, monitor, history } = this.stage;
    const member = await cluster.prepareMember();
    monitor.everyone.push(member);
    await this.#insist(`join ${member.name}`, async () => {
      // etcd exits when it cannot reach its peers at its first start. From then on it needs no help from quorate.
      if (!member.running && existsSync(join(member.dataDir, "member/wal"))) await member.start({ wait: false });
      const start = member.running ? ["true"] : member.startCommand();
      const tail = ["--peer-urls", member.peerUrl, "--", "sh", "-c", `"$0" && sleep ${lingerMs / 1000}`, ...start];
      const { code } = replaced
        ? await this.#removing(replaced, "member replace", ["--name", member.name, ...tail])
        : await this.run("member join", [member.name, ...tail]);
      return code === 0;
    });
    await monitor.refresh();
    if (!monitor.isListed(member) || monitor.learners.includes(member)) {
      history.mishaps.push(`${member.name} is no voter, though its join succeeded`);
    }
  }

  /** Asks for the right to stop the member. Whatever the answer, `endMaintenance` must follow. */
  async beginMaintenance(member: Member, timeoutMs?: number): Promise<boolean> {
    const command = await this.run("maintenance begin", [member.id], timeoutMs);
    const granted = command.code === 0 || this.stage.planted.includes("ignored-refusal");
    if (granted) this.#reduced("stop", member, command);
    if (command.code === 0) this.stage.history.promises.push({ target: member.id, start: command.end, end: Infinity });
    return granted;
  }

  endMaintenance(member: Member): Promise<void> {
    for (const promise of this.stage.history.promises) {
      if (promise.target === member.id) promise.end = Math.min(promise.end, this.stage.now());
    }
    return this.#insist(`end the maintenance of ${member.name}`, async () => {
      const { code } = await this.run("maintenance end", [member.id]);
      return code === 0 || !this.stage.monitor.isListed(member);
    });
  }

  /** A defragmentation stops its member for a while. etcd's own log says which were defragmented. */
  async defragment(members: Member[], timeoutMs?: number): Promise<void> {
    const { everyone } = this.stage.monitor;
    const count = (member: Member): number => member.log().split('"starting defragment"').length;
    const before = new Map(everyone.map((member) => [member, count(member)]));
    const command = await this.run("defrag", members.map(({ id }) => id), timeoutMs);
    for (const [member, earlier] of before) if (count(member) > earlier) this.#reduced("defragment", member, command);
  }
}
