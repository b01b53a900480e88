// What the runtime cannot do with the descriptors that a shell hands us.
const F_SETFD = 2;
const F_GETFL = 3;
const F_SETFL = 4;
const FD_CLOEXEC = 1;
const O_NONBLOCK = 0o4000;

function fcntl(fd: number, command: number, argument: number): number {
  const libc = Deno.dlopen("libc.so.6", { fcntl: { parameters: ["i32", "i32", "i32"], result: "i32" } });
  try {
    return libc.symbols.fcntl(fd, command, argument);
  } finally {
    libc.close();
  }
}

/** Until we exit. On a descriptor that does not block, the runtime fails a write without saying how much of it went out. */
export function makeBlocking(fd: number): void {
  let flags: string | undefined;
  try {
    flags = /^flags:\s*(\d+)/m.exec(Deno.readTextFileSync(`/proc/self/fdinfo/${fd}`))?.[1];
  } catch { /* there is no /proc */ }
  if (!(parseInt(flags ?? "0", 8) & O_NONBLOCK)) return;
  const set = (flag: number): number => fcntl(fd, F_SETFL, fcntl(fd, F_GETFL, 0) & ~O_NONBLOCK | flag);
  set(0);
  globalThis.addEventListener("unload", () => set(O_NONBLOCK));
}

/** A daemon that a child leaves behind would hold whatever we have inherited, such as the lock of flock(1). */
export function keepDescriptorsFromChildren(): void {
  for (const { name } of Deno.readDirSync("/proc/self/fd")) if (+name > 2) fcntl(+name, F_SETFD, FD_CLOEXEC);
}
