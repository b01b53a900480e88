// Which process has a TCP connection, by /proc.
import { readdir, readFile, readlink } from "node:fs/promises";

/** "etcdctl, process 812". Only root sees other users' processes, so for those it gives the user's ID. */
export async function ownerOfSocket(from: number, to: number, signal: AbortSignal): Promise<string | undefined> {
  const tables = await Promise.all(
    ["tcp", "tcp6"].map((name) => readFile(`/proc/net/${name}`, "latin1").catch(() => "")),
  );
  const [own, peer] = [from, to].map((port) => port.toString(16).toUpperCase().padStart(4, "0"));
  const [, uid, inode] = new RegExp(`:${own} \\w+:${peer} (?:\\S+ +){4}(\\d+) +\\d+ ([1-9]\\d*)`).exec(tables.join()) ??
    [];
  if (inode === undefined) return undefined;
  // The youngest first.
  const pids = (await readdir("/proc")).filter((name) => /^\d+$/.test(name)).sort((a, b) => Number(b) - Number(a));
  for (const pid of pids) {
    signal.throwIfAborted();
    const descriptors = await readdir(`/proc/${pid}/fd`).catch(() => []);
    const targets = await Promise.all(descriptors.map((fd) => readlink(`/proc/${pid}/fd/${fd}`).catch(() => "")));
    if (targets.includes(`socket:[${inode}]`)) {
      return `${(await readFile(`/proc/${pid}/comm`, "utf8")).trim()}, process ${pid}`;
    }
  }
  return `a process of user ${uid}`;
}
