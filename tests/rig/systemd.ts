// A machine that a real systemd runs. Its root is an overlay of ours, and it has no unit but the journal's, so that it
// starts nothing of this machine's and changes nothing outside itself.
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { etcdRelease } from "../../scripts/tools/etcd.ts";
import { tool } from "../../scripts/tools/tool.ts";
import { joinLan, startLan } from "./nodes.ts";
import { type Result, run, spawn } from "./process.ts";
import { quorateBinary } from "./quorate.ts";
import { tempFolder } from "./temp.ts";
import { until } from "./wait.ts";

const PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const TARGETS = ["default", "multi-user", "basic", "sysinit", "sockets", "network-online", "shutdown"];

// Arguments: its folder, its host name, the path of ip, and the folder to share.
const BOOT = `
  cd "$0"; mkdir -p upper work root
  mount -n -t overlay overlay -o lowerdir=/,upperdir=upper,workdir=work root
  cd root
  mount -n -t proc proc proc; mount -n --bind -o ro proc/sys proc/sys
  mount -n -t sysfs -o ro sysfs sys; mount -n -t cgroup2 cgroup2 sys/fs/cgroup
  for path in dev run tmp root usr/local/bin etc/systemd; do mount -n -t tmpfs -o mode=755 tmpfs $path; done
  for name in null zero full random urandom tty; do cp -a /dev/$name dev; done
  mkdir -p dev/shm dev/pts etc/systemd/system usr/local/bin mnt .old; ln -s pts/ptmx dev/ptmx; ln -s /proc/self/fd dev/fd
  mount -n -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
  cp lib/systemd/system/systemd-journald.service lib/systemd/system/systemd-journald.socket etc/systemd/system
  for path in lib/systemd/system lib/systemd/system-generators; do mount -n -t tmpfs -o mode=755 tmpfs $path; done
  for name in ${
  TARGETS.join(" ")
}; do printf '[Unit]\\nDefaultDependencies=no\\n' > lib/systemd/system/$name.target; done
  printf 'Wants=multi-user.target systemd-journald.socket systemd-journald.service\\n' >> lib/systemd/system/default.target
  printf '[Journal]\\nStorage=volatile\\nReadKMsg=no\\nAudit=no\\n' > etc/systemd/journald.conf
  tr -d - < /proc/sys/kernel/random/uuid > etc/machine-id
  mount -n --rbind "$3" mnt
  echo "$1" > /proc/sys/kernel/hostname; echo "$1" > etc/hostname; "$2" link set lo up
  pivot_root . .old; cd /; umount -n -l /.old
  echo booted
  exec env -i container=quorate-test setpriv --bounding-set=-sys_boot,-sys_time,-sys_module,-sys_rawio /lib/systemd/systemd`;

function ownCgroup(): string {
  const mount = Deno.readTextFileSync("/proc/mounts").split("\n").map((line) => line.split(" ")).find(([, , type]) =>
    type === "cgroup2"
  );
  if (!mount) throw new Error("systemd needs a cgroup2 file system");
  return join(mount[1], /^0::(.*)$/m.exec(Deno.readTextFileSync("/proc/self/cgroup"))![1]);
}

function removeCgroup(path: string): void {
  for (const entry of readdirSync(path, { withFileTypes: true })) {
    if (entry.isDirectory()) removeCgroup(join(path, entry.name));
  }
  Deno.removeSync(path);
}

export interface Server extends AsyncDisposable {
  name: string;
  /** systemd's, as we see it. */
  pid: number;
  /** Runs a script under `sh -e`, as root in /root. */
  shell(script: string): Promise<Result>;
}

/** It is cpN at 10.0.0.N, on the bridge of `startLan`, and sees `shared` as /mnt. */
export async function bootServer(number: number, shared: string): Promise<Server> {
  await using booting = new AsyncDisposableStack();
  const name = `cp${number}`;
  const folder = booting.use(tempFolder());
  const cgroup = join(ownCgroup(), `quorate-test-${crypto.randomUUID().slice(0, 8)}`);
  Deno.mkdirSync(cgroup);
  booting.defer(async () => void await until("the server's cgroup to be empty", () => (removeCgroup(cgroup), true)));
  const own = ["--net", "--uts", "--mount", "--ipc", "--cgroup", "--pid", "--kill-child"];
  const boot = ["unshare", ...own, "sh", "-ec", BOOT, folder.path, name, await tool("ip"), shared];
  const holder = booting.use(spawn("sh", ["-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', cgroup, ...boot]));
  await holder.waitForLog("booted");
  const pid = Number(Deno.readTextFileSync(`/proc/${holder.pid}/task/${holder.pid}/children`));
  await holder.waitFor("systemd", () => existsSync(`/proc/${pid}/root/run/systemd/journal/stdout`));
  await joinLan(number, pid);
  const enter = [`--target=${pid}`, "--all", "env", "-i", "-C", "/root", "HOME=/root", `PATH=${PATH}`];
  const booted = booting.move();
  return {
    name,
    pid,
    shell: (script) => run("nsenter", [...enter, "sh", "-ec", script], { timeoutMs: 240_000 }),
    [Symbol.asyncDispose]: () => booted.disposeAsync(),
  };
}

export interface LoneServer extends Server {
  /** Checks the exit code. */
  run(script: string, code?: number): Promise<Result>;
}

/** With quorate and etcd installed, in /usr/local/bin. */
async function bootWithPrograms(number: number, shared: string): Promise<LoneServer> {
  const server = await bootServer(number, shared);
  const run = async (script: string, code = 0): Promise<Result> => {
    const result = await server.shell(script);
    if (result.code === code) return result;
    const { stdout: journal } = await server.shell("journalctl -o cat | grep -v '^{' | tail -40");
    throw new Error(`${script}\nended with ${result.code}, not ${code}:\n${result.stdout}${result.stderr}\n${journal}`);
  };
  await run("ln -s /mnt/quorate /mnt/etcd /usr/local/bin");
  return { ...server, run };
}

/** Runs each case on a server of its own, side by side, since they spend most of their time waiting. */
export async function onServers(
  t: Deno.TestContext,
  cases: Record<string, (server: LoneServer) => Promise<void>>,
): Promise<void> {
  using shared = tempFolder();
  Deno.chmodSync(shared.path, 0o755);
  Deno.copyFileSync(quorateBinary(), shared.file("quorate"));
  Deno.copyFileSync((await etcdRelease("3.7")).etcd, shared.file("etcd"));
  await using _lan = await startLan();
  const runs = Object.values(cases).map(async (check, index) => {
    await using server = await bootWithPrograms(index + 1, shared.path);
    await check(server);
  });
  await Promise.allSettled(runs);
  for (const [index, name] of Object.keys(cases).entries()) await t.step(name, () => runs[index]);
}
