// A real disk for a machine, and a power cut that loses what was not synced to it.
import { closeSync, openSync, rmSync, statSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { inNamespace } from "./namespace.ts";
import type { Machine } from "./nodes.ts";
import { mustRun, run } from "./process.ts";

const DISK_BYTES = 3e9;
const EXT4_IOC_SHUTDOWN = 0x8004587dn;
const WITHOUT_LOG_FLUSH = 2;

/** ext4 on a loop device, at the node's folder. Make every machine first, or a later one would keep it mounted. */
export class RealDisk implements AsyncDisposable {
  /** How many cuts have lost a write that was made just before. */
  lossyCuts = 0;
  readonly #image: string;
  #mounted = false;

  constructor(readonly machine: Machine) {
    if (!inNamespace()) throw new Error("Disks are mounted only in a namespace made for the tests");
    this.#image = machine.fleet.folder.write(`${machine.name}.img`, "");
  }

  /** For a machine that is off. */
  async format(): Promise<void> {
    await this.#unmount();
    for (const size of [0, DISK_BYTES]) truncateSync(this.#image, size);
    await mustRun("mkfs.ext4", ["-q", "-F", this.#image]);
    await this.#mount();
  }

  /** From now on nothing reaches the disk. */
  losePower(): void {
    Deno.writeTextFileSync(this.#canary, "never synced");
    const libc = Deno.dlopen("libc.so.6", { ioctl: { parameters: ["i32", "u64", "buffer"], result: "i32" } });
    const fd = openSync(this.machine.dir, "r");
    const result = libc.symbols.ioctl(fd, EXT4_IOC_SHUTDOWN, new Uint32Array([WITHOUT_LOG_FLUSH]));
    closeSync(fd);
    libc.close();
    if (result !== 0) throw new Error(`cannot shut down the disk of ${this.machine.name}`);
  }

  /** Once every process that used it has ended. */
  async regainPower(): Promise<void> {
    await this.#unmount();
    await this.#mount();
    if (!statSync(this.#canary, { throwIfNoEntry: false })?.size) this.lossyCuts++;
  }

  /** Leaves no byte free, even for root. Gives the way to make room again. */
  async fill(): Promise<() => void> {
    const ballast = join(this.machine.dir, "lost+found/ballast");
    // It keeps what it has got when it fails.
    const { stderr } = await run("fallocate", ["--length", `${DISK_BYTES}`, ballast]);
    if (!stderr.includes("No space left")) throw new Error(`cannot fill the disk of ${this.machine.name}: ${stderr}`);
    return () => rmSync(ballast);
  }

  get #canary(): string {
    return join(this.machine.dir, "lost+found/canary");
  }

  async #mount(): Promise<void> {
    const { dir, enter: [nsenter, ...into] } = this.machine;
    Deno.mkdirSync(dir, { recursive: true });
    await mustRun("mount", ["-n", "-o", "loop", this.#image, dir]);
    const { stdout: device } = await mustRun("findmnt", ["-n", "-o", "SOURCE", dir]);
    await mustRun(nsenter, [...into, "mount", "-n", device.trim(), dir]);
    this.#mounted = true;
  }

  async #unmount(): Promise<void> {
    if (!this.#mounted) return;
    const { dir, enter: [nsenter, ...into] } = this.machine;
    // A process that was killed may hold a file for a moment more.
    const script = ["sh", "-c", 'for _ in $(seq 100); do umount -n "$0" && exit; sleep 0.1; done; exit 1', dir];
    await mustRun(nsenter, [...into, ...script]);
    await mustRun(script[0], script.slice(1));
    this.#mounted = false;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.machine.powerOff();
    await this.#unmount();
  }
}
