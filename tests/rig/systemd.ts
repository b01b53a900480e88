// A machine that a real systemd runs. Its root is an overlay of ours, and it has no unit but the journal's, so that it
// starts nothing of this machine's and changes nothing outside itself. /srv/fast and /srv/faster are disks of their own.
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { etcdRelease } from "../../scripts/tools/etcd.ts";
import { tool } from "../../scripts/tools/tool.ts";
import { joinLan, startLan } from "./nodes.ts";
import { mustRun, type Result, run as runProgram, spawn } from "./process.ts";
import { quorateBinary } from "./quorate.ts";
import { type TempFolder, tempFolder } from "./temp.ts";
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
  for path in dev run tmp; do mount -n -t tmpfs -o mode=755 tmpfs $path; done
  for path in root usr/local/bin etc/systemd srv/fast srv/faster; do
    mkdir -p $path ../disks/$path; mount -n --bind ../disks/$path $path
  done
  for name in null zero full random urandom tty; do cp -a /dev/$name dev; done
  mkdir -p dev/shm dev/pts etc/systemd/system usr/local/bin mnt .old; ln -s pts/ptmx dev/ptmx; ln -s /proc/self/fd dev/fd
  mount -n -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
  cp lib/systemd/system/systemd-journald.service lib/systemd/system/systemd-journald.socket etc/systemd/system
  for path in lib/systemd/system lib/systemd/system-generators; do
    mkdir -p ../disks/$path; mount -n --bind ../disks/$path $path
  done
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
  /** Cuts the power, unless it is first shut down. */
  reboot(how: "shutdown" | "power cut"): Promise<void>;
}

/** It is cpN at 10.0.0.N, on the bridge of `startLan`, and sees `shared` as /mnt. 10.0.1.N is a second network. */
export async function bootServer(number: number, shared: string): Promise<Server> {
  await using held = new AsyncDisposableStack();
  const folder = held.use(tempFolder());
  let run = await powerOn(number, folder.path, shared);
  held.defer(() => run.disposeAsync());
  const booted = held.move();
  const server: Server = {
    name: `cp${number}`,
    get pid(): number {
      return run.pid;
    },
    shell(script) {
      const enter = [`--target=${run.pid}`, "--all", "env", "-i", "-C", "/root", "HOME=/root", `PATH=${PATH}`];
      return runProgram("nsenter", [...enter, "sh", "-ec", script], { timeoutMs: 240_000 });
    },
    async reboot(how) {
      if (how === "shutdown") {
        await server.shell(
          "systemctl start shutdown.target; while systemctl list-jobs | grep -q stop; do sleep 0.1; done",
        );
      }
      await run.disposeAsync();
      run = await powerOn(number, folder.path, shared);
    },
    [Symbol.asyncDispose]: () => booted.disposeAsync(),
  };
  return server;
}

async function powerOn(
  number: number,
  folder: string,
  shared: string,
): Promise<AsyncDisposableStack & { pid: number }> {
  await using booting = new AsyncDisposableStack();
  const cgroup = join(ownCgroup(), `quorate-test-${crypto.randomUUID().slice(0, 8)}`);
  Deno.mkdirSync(cgroup);
  booting.defer(async () => void await until("the server's cgroup to be empty", () => (removeCgroup(cgroup), true)));
  const own = ["--net", "--uts", "--mount", "--ipc", "--cgroup", "--pid", "--kill-child"];
  const ip = await tool("ip");
  const boot = ["unshare", ...own, "sh", "-ec", BOOT, folder, `cp${number}`, ip, shared];
  const holder = booting.use(spawn("sh", ["-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', cgroup, ...boot]));
  await holder.waitForLog("booted");
  const pid = Number(Deno.readTextFileSync(`/proc/${holder.pid}/task/${holder.pid}/children`));
  await holder.waitFor("systemd", () => existsSync(`/proc/${pid}/root/run/systemd/journal/stdout`));
  await joinLan(number, pid);
  // The kernel would take its time over that.
  booting.defer(async () => void await runProgram(ip, ["link", "delete", `to-cp${number}`]));
  await mustRun("nsenter", [`--target=${pid}`, "--net", ip, "address", "add", `10.0.1.${number}/24`, "dev", "eth0"]);
  return Object.assign(booting.move(), { pid });
}

/** Checks the exit code, and shows the end of the server's journal if that is wrong. */
export async function runOn(server: Server, script: string, code: number = 0): Promise<Result> {
  const result = await server.shell(script);
  if (result.code === code) return result;
  const { stdout: journal } = await server.shell("journalctl -o cat | grep -v '^{' | tail -40");
  const ended = `ended with ${result.code}, not ${code}`;
  throw new Error(`${server.name}: ${script}\n${ended}:\n${result.stdout}${result.stderr}\n${journal}`);
}

export interface LoneServer extends Server {
  /** Checks the exit code. */
  run(script: string, code?: number): Promise<Result>;
}

/** With quorate and etcd installed, in /usr/local/bin. */
async function bootWithPrograms(number: number, shared: string): Promise<LoneServer> {
  const server = await bootServer(number, shared);
  const run = (script: string, code?: number): Promise<Result> => runOn(server, script, code);
  await run("ln -s /mnt/quorate /mnt/etcd /mnt/etcdutl /usr/local/bin");
  return Object.assign(server, { run });
}

export interface Site extends AsyncDisposable {
  /** The servers' /mnt. */
  shared: TempFolder;
  boot(number: number): Promise<LoneServer>;
}

/** A bridge for servers, which this test reaches on both of their networks. */
export async function startSite(etcd?: string): Promise<Site> {
  await using held = new AsyncDisposableStack();
  const shared = held.use(tempFolder());
  const newest = await etcdRelease("3.7");
  Deno.chmodSync(shared.path, 0o755);
  Deno.copyFileSync(quorateBinary(), shared.file("quorate"));
  Deno.copyFileSync(etcd ?? newest.etcd, shared.file("etcd"));
  Deno.copyFileSync(newest.etcdutl!, shared.file("etcdutl"));
  held.use(await startLan());
  await mustRun(await tool("ip"), ["address", "add", "10.0.1.254/24", "dev", "lan"]);
  const site = held.move();
  const boot = async (number: number): Promise<LoneServer> => site.use(await bootWithPrograms(number, shared.path));
  return { shared, boot, [Symbol.asyncDispose]: () => site.disposeAsync() };
}

/** Runs each case on a server of its own, side by side, since they spend most of their time waiting. */
export async function onServers(
  t: Deno.TestContext,
  cases: Record<string, (server: LoneServer) => Promise<void>>,
): Promise<void> {
  await using site = await startSite();
  const runs = Object.values(cases).map(async (check, index) => {
    await using server = await site.boot(index + 1);
    await check(server);
  });
  await Promise.allSettled(runs);
  for (const [index, name] of Object.keys(cases).entries()) await t.step(name, () => runs[index]);
}
