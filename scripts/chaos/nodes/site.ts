// The hardware of a run on managed nodes: each machine's disk, clock and power, and a spare machine for clones.
import { type SettableClock, settableClock } from "../../../tests/rig/clock.ts";
import { type Fleet, type Machine, startFleet } from "../../../tests/rig/nodes.ts";
import { RealDisk } from "../../../tests/rig/power.ts";
import { type Result, run } from "../../../tests/rig/process.ts";

export class Site implements AsyncDisposable {
  /** Without the spare. */
  readonly machines: Machine[];
  readonly spare: Machine;
  readonly #disks = new Map<Machine, RealDisk>();
  readonly #clocks = new Map<Machine, SettableClock>();
  /** Aborted while the machine has no power. */
  readonly #power = new Map<Machine, AbortController>();
  #cloning = false;

  private constructor(readonly fleet: Fleet) {
    this.machines = fleet.machines.slice(0, -1);
    this.spare = fleet.machines.at(-1)!;
  }

  static async build(size: number, disks: boolean): Promise<Site> {
    await using building = new AsyncDisposableStack();
    const site = building.use(new Site(await startFleet(size + 1)));
    for (const machine of site.machines) {
      const clock = await settableClock(site.fleet.folder.file(`${machine.name}.clock`), { lagS: 1 });
      machine.variables = clock.env;
      site.#clocks.set(machine, clock);
      site.#power.set(machine, new AbortController());
      if (disks) await site.#disks.set(machine, new RealDisk(machine)).get(machine)!.format();
    }
    building.move();
    return site;
  }

  get lossyCuts(): number {
    return this.#disks.values().reduce((sum, { lossyCuts }) => sum + lossyCuts, 0);
  }

  diskOf(machine: Machine): RealDisk | undefined {
    return this.#disks.get(machine);
  }

  clockOf(machine: Machine): SettableClock {
    return this.#clocks.get(machine)!;
  }

  /** Nothing, if the machine has no power, or loses it meanwhile. */
  async quorate(machine: Machine, args: string[], timeoutMs: number): Promise<Result | undefined> {
    const { signal } = this.#power.get(machine)!;
    const result = signal.aborted ? undefined : await machine.quorate(args, { timeoutMs, signal });
    return signal.aborted ? undefined : result;
  }

  async cutPower(machine: Machine): Promise<void> {
    this.diskOf(machine)?.losePower();
    this.#power.get(machine)!.abort();
    await machine.powerOff();
    await this.diskOf(machine)?.regainPower();
  }

  async wipe(machine: Machine): Promise<void> {
    await this.cutPower(machine);
    await (this.diskOf(machine)?.format() ?? machine.wipe());
  }

  boot(machine: Machine, start: () => unknown = () => machine.start()): void {
    this.#power.set(machine, new AbortController());
    start();
  }

  /** Starts the spare on a copy of a running node's folder. Gives the way to end it, which throws if it has run etcd. */
  async bootClone(source: Machine): Promise<(() => Promise<void>) | undefined> {
    const { spare } = this;
    if (this.#cloning) return undefined;
    this.#cloning = true;
    // Files come and go meanwhile, so it may well fail on some.
    await run("cp", ["-a", source.dir, spare.dir]);
    const clone = spare.up(this.fleet.machines);
    return async () => {
      await spare.wipe();
      this.#cloning = false;
      if (clone.log().includes("runs as process")) throw new Error(`a clone of ${source.name} has started etcd`);
    };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    for (const disk of this.#disks.values()) await disk[Symbol.asyncDispose]();
    await this.fleet[Symbol.asyncDispose]();
  }
}
