// Cuts the power of managed nodes in the middle of their work, and judges that a rerun finishes it. See docs/development/testing.md.
import { parseArgs } from "node:util";
import { messageOf } from "../lib/core/errors.ts";
import { parseCount } from "../lib/core/units.ts";
import { sleep } from "../lib/sys/time.ts";
import { type Fleet, type Machine, startFleet } from "../tests/rig/nodes.ts";
import { RealDisk } from "../tests/rig/power.ts";
import type { Child } from "../tests/rig/process.ts";
import { until } from "../tests/rig/wait.ts";
import { startGrpcWriter } from "../tests/rig/client.ts";
import { orUsage, prepare, requireNamespace } from "./chaos/launch.ts";
import { seededRandom } from "./chaos/schedule.ts";
import { etcdRelease } from "./tools/etcd.ts";

const CUTS_PER_WORK = 5;
/** A cut comes after up to so many lines that this work has not logged before. */
const MAX_NEW_LINES = 8;
const MAX_JITTER_MS = 30;
const WORK_MS = 240_000;
const RERUN_MS = 500;

const { cuts: wanted, seed } = orUsage("deno task power-cuts [--cuts N] [--seed N]", () => {
  const { values } = parseArgs({
    args: Deno.args,
    options: { cuts: { type: "string", default: "100" }, seed: { type: "string", default: "1" } },
  });
  return { cuts: parseCount(values.cuts, 1, 10_000), seed: parseCount(values.seed, 0, 2 ** 32 - 1) };
});
const random = seededRandom(seed, 0);

interface Work {
  name: string;
  /** Those that are on, and must serve in the end. */
  machines: Machine[];
  boot(machine: Machine): unknown;
  /** Each is run again until it exits 0. */
  commands?: { machine: Machine; args: string[] }[];
}

interface Rerun {
  machine: Machine;
  args: string[];
  child?: Child;
  endedAt?: number;
  done?: boolean;
}

class Site {
  readonly tally = new Map<string, number>();
  readonly disks: Map<Machine, RealDisk>;

  constructor(readonly fleet: Fleet) {
    this.disks = new Map(fleet.machines.map((machine) => [machine, new RealDisk(machine)]));
  }

  get cuts(): number {
    return this.tally.values().reduce((sum, count) => sum + count, 0);
  }

  async cut(machines: Machine[], commands: Rerun[] = []): Promise<void> {
    const own = commands.filter(({ machine }) => machines.includes(machine));
    for (const machine of machines) this.disks.get(machine)!.losePower();
    await Promise.all([...own.map(({ child }) => child?.kill()), ...machines.map((machine) => machine.powerOff())]);
    await Promise.all(machines.map((machine) => this.disks.get(machine)!.regainPower()));
  }

  /** Only a cut that comes before the work is done counts. */
  async interrupt(work: Work): Promise<void> {
    const { name, machines } = work;
    const commands: Rerun[] = (work.commands ?? []).map((command) => ({ ...command }));
    const seen = new Set<string>();
    const countLines = (): number => {
      const texts = [...machines.map(({ child }) => child?.log()), ...commands.map(({ child }) => child?.stderr())];
      for (const line of texts.join("\n").split("\n")) {
        if (!line.startsWith("{")) seen.add(line.replace(/\w*\d\w*/g, ""));
      }
      return seen.size;
    };
    const isDone = (): boolean =>
      commands.every(({ done }) => done) && machines.every((each) => each.status().state === "serving");
    const detail = (): string => [...commands.map(({ child }) => child?.stderr()), this.fleet.logs()].join("\n");
    for (let cuts = 0;; cuts++) {
      const due = cuts < CUTS_PER_WORK && this.cuts < wanted ? countLines() + 1 + random(MAX_NEW_LINES) : Infinity;
      for (const machine of machines) if (!machine.running) work.boot(machine);
      await until(`the ${name} to go on`, async () => {
        for (const command of commands) await rerun(command);
        return isDone() || (due < Infinity && countLines() >= due);
      }, { intervalMs: 20, timeoutMs: WORK_MS, detail });
      await sleep(random(MAX_JITTER_MS));
      if (isDone()) return void await this.fleet.waitHealthy(machines);
      await this.cut(random(2) === 0 ? machines : [machines[random(machines.length)]], commands);
      this.tally.set(name, (this.tally.get(name) ?? 0) + 1);
    }
  }
}

async function rerun(command: Rerun): Promise<void> {
  if (command.done || command.child?.running) return;
  if (command.child) {
    command.done = (await command.child.exit).code === 0;
    if (command.done || performance.now() - (command.endedAt ??= performance.now()) < RERUN_MS) return;
  }
  [command.child, command.endedAt] = [command.machine.spawn(command.args), undefined];
}

/** A cluster's life, from empty disks. Gives how many writes were acknowledged. */
async function live(site: Site, [older, newer]: string[]): Promise<number> {
  const { machines, machines: [a, b, c] } = site.fleet;
  for (const disk of site.disks.values()) await disk.machine.powerOff().then(() => disk.format());
  await using writer = startGrpcWriter(a.plainUrl, { pauseMs: 20, timeoutMs: 2000 });
  const up = (machine: Machine): unknown => machine.up(machines, "--etcd", older);
  const asSaved = (machine: Machine): unknown => machine.start();
  const survive = async (work: Work): Promise<void> => {
    await site.interrupt(work);
    for (const machine of work.machines) {
      using client = machine.client();
      const lost = await writer.lostKeys(client);
      if (lost.length > 0) {
        throw new Error(`after the ${work.name}, ${machine.name} lacks ${lost.length} acknowledged writes`);
      }
    }
    console.log(`${work.name}: done, ${site.cuts} cuts so far`);
  };

  await survive({ name: "founding", machines, boot: up });
  await writer.waitForWrites(10);
  await c.expect(0, "node", "leave");
  await c.child!.exit;
  await survive({ name: "join", machines, boot: up });
  const upgrades = machines.map((machine) => ({ machine, args: ["node", "restart", "--etcd", newer] }));
  await survive({ name: "upgrade", machines, boot: asSaved, commands: upgrades });
  await survive({
    name: "change of CA",
    machines,
    boot: asSaved,
    commands: [{ machine: b, args: ["cert", "rotate-ca"] }],
  });
  // A reset keeps only what the survivor has been sent, so nothing is written from here on.
  await writer.stop();
  await a.expect(0, "health");
  await site.cut([b, c]);
  await survive({
    name: "reset",
    machines: [a],
    boot: asSaved,
    commands: [{ machine: a, args: ["node", "reset", "--lost", "cp2,cp3"] }],
  });
  return writer.acknowledged.length;
}

async function main(): Promise<void> {
  await using fleet = await startFleet(3, await etcdRelease("3.7"));
  const programs = [
    fleet.program("etcd-3.6", (await etcdRelease("3.6")).etcd),
    fleet.program("etcd-3.7", fleet.release.etcd),
  ];
  const site = new Site(fleet);
  await using disks = new AsyncDisposableStack();
  for (const disk of site.disks.values()) disks.use(disk);
  let writes = 0;
  while (site.cuts < wanted) writes += await live(site, programs);
  if ([...site.disks.values()].every(({ lossyCuts }) => lossyCuts === 0)) {
    throw new Error("the disks lose nothing, so the run proves nothing");
  }
  const counts = [...site.tally].map(([name, count]) => `${name} ${count}`).join(", ");
  console.log(`${site.cuts} power cuts (${counts}) lost none of ${writes} acknowledged writes`);
}

await Promise.all([etcdRelease("3.6"), etcdRelease("3.7")]);
await prepare();
await requireNamespace();
Deno.exit(await main().then(() => 0, (error) => (console.error(messageOf(error)), 1)));
