// A file that lives in memory for as long as some process has it open. A write to it never waits for a reader or a disk.
const MFD_CLOEXEC = 1;
const O_RDWR_CLOEXEC = 0o2000002;
const O_RDONLY_CLOEXEC_NONBLOCK = 0o2004000;
const F_SETFD = 2;
const FD_CLOEXEC = 1;
const SEEK_DATA = 3;
const PUNCH_HOLE_KEEP_SIZE = 3;

const CALLS = {
  memfd_create: { parameters: ["buffer", "u32"], result: "i32" },
  open: { parameters: ["buffer", "i32"], result: "i32" },
  fcntl: { parameters: ["i32", "i32", "i32"], result: "i32" },
  lseek: { parameters: ["i32", "i64", "i32"], result: "i64" },
  pread: { parameters: ["i32", "buffer", "usize", "i64"], result: "isize" },
  fallocate: { parameters: ["i32", "i32", "i64", "i64"], result: "i32" },
  close: { parameters: ["i32"], result: "i32" },
} as const;

let library: Deno.DynamicLibrary<typeof CALLS> | undefined;
const libc = (): Deno.DynamicLibrary<typeof CALLS>["symbols"] => (library ??= Deno.dlopen("libc.so.6", CALLS)).symbols;
const cText = (text: string): Uint8Array<ArrayBuffer> => new TextEncoder().encode(`${text}\0`);

export class MemoryFile implements Disposable {
  #offset: bigint;

  private constructor(readonly fd: number) {
    const firstData = libc().lseek(fd, 0n, SEEK_DATA);
    this.#offset = firstData >= 0n ? firstData : BigInt(Deno.statSync(this.path).size);
  }

  static create(name: string): MemoryFile {
    const fd = libc().memfd_create(cText(name), MFD_CLOEXEC);
    if (fd < 0) throw new Error("the kernel gives no file in memory");
    return new MemoryFile(fd);
  }

  /** The one of that name that another process has open. */
  static openIn(pid: number, name: string): MemoryFile | undefined {
    const isIt = (path: string): boolean => Deno.readLinkSync(path) === `/memfd:${name} (deleted)`;
    try {
      // Lowest first, which is stdout.
      const { name: theirs } = Deno.readDirSync(`/proc/${pid}/fd`).find((fd) => isIt(`/proc/${pid}/fd/${fd.name}`))!;
      // That descriptor may have become another file meanwhile, which must not be written to.
      const probe = libc().open(cText(`/proc/${pid}/fd/${theirs}`), O_RDONLY_CLOEXEC_NONBLOCK);
      const own = `/proc/self/fd/${probe}`;
      const fd = isIt(own) ? libc().open(cText(own), O_RDWR_CLOEXEC) : -1;
      libc().close(probe);
      return fd < 0 ? undefined : new MemoryFile(fd);
    } catch {
      return undefined;
    }
  }

  /** At which this process, and a child that has inherited it, can open it. */
  get path(): string {
    return `/proc/self/fd/${this.fd}`;
  }

  /** Only a child that `spawn` starts inherits it. */
  inheritedBy<T>(spawn: () => T): T {
    libc().fcntl(this.fd, F_SETFD, 0);
    try {
      return spawn();
    } finally {
      libc().fcntl(this.fd, F_SETFD, FD_CLOEXEC);
    }
  }

  /** What follows the bytes that have been consumed. It may begin with zeros, where another reader has consumed them. */
  peek(buffer: Uint8Array<ArrayBuffer>): Uint8Array {
    return buffer.subarray(0, Math.max(0, Number(libc().pread(this.fd, buffer, BigInt(buffer.length), this.#offset))));
  }

  /** Gives their memory back. */
  consume(bytes: number): void {
    this.#offset += BigInt(bytes);
    libc().fallocate(this.fd, PUNCH_HOLE_KEEP_SIZE, 0n, this.#offset);
  }

  [Symbol.dispose](): void {
    libc().close(this.fd);
  }
}
