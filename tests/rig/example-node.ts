// The node that the manual's examples speak of. Its network, processes, host name, /etc, /var, /root, /run and
// /usr/local are its own. It is 10.0.0.1, has kubeadm's certificates, and also answers for the rest of 10.0.0.0/24.
import { tool } from "../../scripts/tools/tool.ts";
import { defaultEtcd } from "../../scripts/tools/etcd.ts";
import { createAuthority } from "./pki.ts";
import { type Result, run, spawn } from "./process.ts";
import { quorateBinary } from "./quorate.ts";
import { tempFolder } from "./temp.ts";

export interface ExampleNode extends AsyncDisposable {
  /** Runs a script under `sh -e`. `/mnt/example.sh` holds `example` meanwhile. */
  shell(script: string, example?: string): Promise<Result>;
}

/** Member N is at 10.0.0.N. */
const PROGRAMS = {
  "start-member": `
    url=https://10.0.0.$1
    set -a; . /run/member-$1; set +a
    setsid etcd --data-dir /var/lib/etcd-$1 --listen-peer-urls $url:2380 --advertise-client-urls $url:2379 \\
      --listen-client-urls $url:2379,https://127.0.0.$1:2379 >> /run/etcd-$1.log 2>&1 &
    echo $! > /run/etcd-$1.pid`,
  "stop-member": `
    for n; do
      [ -f /run/etcd-$n.pid ] || continue
      pid=$(cat /run/etcd-$n.pid); rm /run/etcd-$n.pid
      kill -KILL $pid 2> /dev/null || continue
      while kill -0 $pid 2> /dev/null; do sleep 0.02; done
    done`,
  "new-cluster": `
    stop-member 1 2 3 4
    rm -rf /var/lib/etcd* /var/lib/quorate /etc/default/etcd
    n=0; for name; do n=$((n + 1)); peers=\${peers:+$peers,}$name=https://10.0.0.$n:2380; done
    n=0; for name; do
      n=$((n + 1))
      echo "ETCD_NAME=$name ETCD_INITIAL_CLUSTER=$peers ETCD_INITIAL_ADVERTISE_PEER_URLS=https://10.0.0.$n:2380" \\
        > /run/member-$n
      start-member $n
    done
    quorate wait --timeout 1m`,
  systemctl: `
    case "$*" in
      "start etcd")
        n=$(sed -n 's/^ETCD_INITIAL_ADVERTISE_PEER_URLS=.*\\.\\([0-9]*\\):2380.*/\\1/p' /etc/default/etcd)
        cp /etc/default/etcd /run/member-$n; start-member $n ;;
      "restart etcd" | reboot) stop-member \${NODE:-1}; start-member \${NODE:-1} ;;
      "start k3s") ;;
      *) echo "the example node has no systemctl $*" >&2; exit 1 ;;
    esac`,
  // kubelet starts a static pod's container again. There is no API server here.
  crictl: `case "$*" in ps*etcd*) echo etcd ;; "stop "*etcd) stop-member 1; start-member 1 ;; esac`,
  ssh: `export NODE=\${1#node-}; shift; exec "$@"`,
  "systemd-run": `shift; exec "$@"`,
  // Where an example starts etcd itself, it is the fourth member.
  etcd: `[ "$2" != /var/lib/etcd ] || echo $$ > /run/etcd-4.pid; exec /mnt/real/etcd "$@"`,
};

// The programs may live under a folder that is about to be hidden. The first process stays, to reap the orphans.
const BOOT = `
  "$1" link set lo up; "$1" address add 10.0.0.1/32 dev lo; "$1" route add local 10.0.0.0/24 dev lo
  "$1" route add default via 10.0.0.1 dev lo
  cd "$0"; mkdir -p real var/lib var/backups var/tmp root run usr/local/bin etc/default home/dist
  bind() { touch "$2"; mount -n --bind -o ro "$1" "$2"; }
  bind "$2" real/etcd; bind "$3" bin/etcdctl; bind "$4" bin/quorate; bind "$5" bin/kubeadm
  [ -z "$6" ] || bind "$6" bin/etcdutl
  mount -n --rbind . /mnt
  for path in var root run usr/local etc; do mount -n --bind /mnt/$path /$path; done
  echo cp1 > /proc/sys/kernel/hostname
  echo booted
  while :; do sleep 3600 & wait; done`;

export async function startExampleNode(): Promise<ExampleNode> {
  await using starting = new AsyncDisposableStack();
  const folder = starting.use(tempFolder());
  const authority = await createAuthority(folder.file("etc/kubernetes/pki/etcd"));
  await authority.issue("server", { hosts: ["127.0.0.1", ...[1, 2, 3, 4].map((n) => `10.0.0.${n}`)] });
  const { ca, cert, key } = await authority.issue("healthcheck-client", { commonName: "root", usage: "client" });
  for (const [name, path] of Object.entries({ "ca.crt": ca, "client.crt": cert, "client.key": key })) {
    for (const place of ["home", "etc/etcd"]) folder.write(`${place}/${name}`, Deno.readFileSync(path));
  }
  folder.write("etc/passwd", "root:x:0:0::/root:/bin/sh\n");
  for (const [name, body] of Object.entries(PROGRAMS)) folder.write(`bin/${name}`, `#!/bin/sh -e\n${body}\n`, 0o755);

  const { etcd, etcdctl, etcdutl } = await defaultEtcd();
  const own = ["--net", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child"];
  const programs = [await tool("ip"), etcd, etcdctl, quorateBinary(), await tool("kubeadm"), etcdutl ?? ""];
  const init = starting.use(spawn("unshare", [...own, "sh", "-ec", BOOT, folder.path, ...programs]));
  await init.waitForLog("booted");

  const pki = "/etc/kubernetes/pki/etcd";
  const env = {
    PATH: "/mnt/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    HOME: "/root",
    ...Object.fromEntries(["ETCD", "ETCD_PEER"].flatMap((side) => [
      [`${side}_CERT_FILE`, `${pki}/server.crt`],
      [`${side}_KEY_FILE`, `${pki}/server.key`],
      [`${side}_TRUSTED_CA_FILE`, `${pki}/ca.crt`],
      [`${side}_CLIENT_CERT_AUTH`, "true"],
    ])),
    ETCD_STRICT_RECONFIG_CHECK: "false",
  };
  const enter = Object.entries({ net: "net", mount: "mnt", uts: "uts", pid: "pid_for_children" })
    .map(([flag, file]) => `--${flag}=/proc/${init.pid}/ns/${file}`);
  const started = starting.move();
  return {
    shell(script, example = "") {
      folder.write("example.sh", example);
      const variables = Object.entries(env).map(([name, value]) => `${name}=${value}`);
      // Output goes by way of a file, since what an example leaves running would hold a pipe open.
      const logged = 'cd /mnt/home; rm -f /run/log; sh -ec "$0" > /run/log 2>&1; code=$?; cat /run/log; exit $code';
      return run("nsenter", [...enter, "env", ...variables, "sh", "-c", logged, script]);
    },
    [Symbol.asyncDispose]: () => started.disposeAsync(),
  };
}
