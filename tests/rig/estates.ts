// Clusters as other tools lay them out, on servers that a real systemd runs. The files follow those tools' settings.
import assert from "node:assert/strict";
import { EtcdClient } from "./client.ts";
import { type Authority, createAuthority, type TlsFiles } from "./pki.ts";
import { startPatroni } from "./postgres.ts";
import { quorate } from "./quorate.ts";
import { type LoneServer, type Site, startSite } from "./systemd.ts";
import { until } from "./wait.ts";
import { Writer } from "./writers.ts";

export const ROOT_PASSWORD = "the root's secret";

interface Seat {
  name: string;
  ip: string;
  /** The value of `initial-cluster`. */
  all: string;
}

export interface EstateLayout {
  tls: boolean;
  /** It has etcd's users, and Patroni logs in. */
  users?: boolean;
  /** Shell lines. The CA and this machine's pair are /mnt/pki/ca.crt and $PAIR.crt and .key. */
  prepare: string;
  /** By their paths. */
  files(seat: Seat): Record<string, string>;
}

const unit = (lines: string): string =>
  `[Unit]\nDescription=etcd\nAfter=network.target\n\n[Service]\nType=notify\nNotifyAccess=all\nLimitNOFILE=10000\n${lines}\n\n` +
  "[Install]\nWantedBy=multi-user.target\n";
const variables = (values: Record<string, string | number>, quote = ""): string =>
  Object.entries(values).map(([name, value]) => `ETCD_${name}=${quote}${value}${quote}\n`).join("");
const urlVariables = ({ name, ip, all }: Seat, scheme: string): Record<string, string> => ({
  NAME: name,
  ADVERTISE_CLIENT_URLS: `${scheme}://${ip}:2379`,
  LISTEN_CLIENT_URLS: `${scheme}://${ip}:2379,${scheme}://127.0.0.1:2379`,
  INITIAL_ADVERTISE_PEER_URLS: `${scheme}://${ip}:2380`,
  LISTEN_PEER_URLS: `${scheme}://${ip}:2380`,
  INITIAL_CLUSTER: all,
  INITIAL_CLUSTER_STATE: "new",
  INITIAL_CLUSTER_TOKEN: "estate",
});
const tlsVariables = (ca: string, cert: string, key: string): Record<string, string> =>
  Object.fromEntries(
    ["", "PEER_"].flatMap((side) =>
      Object.entries({ TRUSTED_CA_FILE: ca, CERT_FILE: cert, KEY_FILE: key, CLIENT_CERT_AUTH: "true" })
        .map(([name, value]) => [side + name, value])
    ),
  );
const installFiles = (folder: string, cert: string, key: string, ca: string): string =>
  `install -d -o etcd -m 700 ${folder}; cd ${folder}
  install -o etcd -m 600 $PAIR.crt ${cert}; install -o etcd -m 600 $PAIR.key ${key}; install -o etcd -m 600 /mnt/pki/ca.crt ${ca}`;
const SSL = "/etc/ssl/etcd/ssl";

export const LAYOUTS = {
  kubespray: {
    tls: true,
    prepare: `install -d -o etcd -m 700 /var/lib/etcd; ${installFiles(SSL, "member.pem", "member-key.pem", "ca.pem")}`,
    files: (seat) => ({
      "/etc/systemd/system/etcd.service": unit(
        "User=root\nEnvironmentFile=/etc/etcd.env\nExecStart=/usr/local/bin/etcd\nRestart=always\nRestartSec=10s",
      ),
      "/etc/etcd.env": `# Environment file for etcd\n${
        variables({
          ...urlVariables(seat, "https"),
          ...tlsVariables(`${SSL}/ca.pem`, `${SSL}/member.pem`, `${SSL}/member-key.pem`),
          ...{ DATA_DIR: "/var/lib/etcd", METRICS: "basic", ELECTION_TIMEOUT: 5000, HEARTBEAT_INTERVAL: 250 },
          ...{ PROXY: "off", AUTO_COMPACTION_RETENTION: 8, SNAPSHOT_COUNT: 100000, QUOTA_BACKEND_BYTES: 2147483648 },
          ...{ EXPERIMENTAL_INITIAL_CORRUPT_CHECK: "True", EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL: "5s" },
        })
      }ETCDCTL_ENDPOINTS=https://127.0.0.1:2379\n`,
    }),
  },
  autobase: {
    tls: true,
    prepare: `install -d -o etcd -m 700 /var/lib/etcd; PAIR=/mnt/pki/all
      ${installFiles("/etc/etcd/tls", "server.crt", "server.key", "ca.crt")}`,
    files: (seat) => ({
      "/etc/systemd/system/etcd.service": unit(
        'User=etcd\nEnvironmentFile=-/etc/etcd/etcd.conf\nExecStart=/bin/bash -c "GOMAXPROCS=$(nproc) /usr/local/bin/etcd"\n' +
          "Restart=on-failure\nIOSchedulingClass=best-effort\nIOSchedulingPriority=0\nNice=1",
      ),
      // As an editor on Windows leaves it.
      "/etc/etcd/etcd.conf": variables({
        ...urlVariables(seat, "https"),
        ...tlsVariables("/etc/etcd/tls/ca.crt", "/etc/etcd/tls/server.crt", "/etc/etcd/tls/server.key"),
        ...{ DATA_DIR: "/var/lib/etcd", ELECTION_TIMEOUT: 5000, HEARTBEAT_INTERVAL: 1000 },
        ...{ INITIAL_ELECTION_TICK_ADVANCE: "false", AUTO_COMPACTION_RETENTION: 1, NO_SUCH_SETTING: 1 },
      }, '"').replaceAll("\n", " \r\n"),
    }),
  },
  pigsty: {
    tls: true,
    users: true,
    prepare: `install -d -o etcd -m 700 /data/etcd; ${installFiles("/etc/etcd", "server.crt", "server.key", "ca.crt")}`,
    files: ({ name, ip, all }) => {
      const security = "  cert-file: /etc/etcd/server.crt\n  key-file:  '/etc/etcd/server.key'\n" +
        "  client-cert-auth: false\n  trusted-ca-file: /etc/etcd/ca.crt\n  auto-tls: false";
      const lines = [
        `\ufeff---\nname: "${name}"\ndata-dir: /data/etcd \nwal-dir:\nquota-backend-bytes: 8589934592`,
        `listen-peer-urls: https://0.0.0.0:2380\nlisten-client-urls: https://0.0.0.0:2379`,
        `initial-advertise-peer-urls: https://${ip}:2380\nadvertise-client-urls: https://${ip}:2379`,
        `initial-cluster: ${all}\ninitial-cluster-state: new\ninitial-cluster-token: estate`,
        "auto-compaction-mode: periodic\nauto-compaction-retention: 24h\ngrpc-keepalive-timeout: 30000000000",
        "bcrypt-cost: 4\nenable-pprof: no\nproxy: 'off'\nlog-outputs: [stderr]\nforce-new-cluster: false",
        `client-transport-security:\n${security}\npeer-transport-security:\n${security}\n`,
      ];
      return {
        "/etc/systemd/system/etcd.service": unit(
          "User=etcd\nExecStart=/usr/local/bin/etcd --config-file /etc/etcd/etcd.conf\nRestart=on-failure",
        ),
        "/etc/etcd/etcd.conf": lines.join("\n").replaceAll("\n", "\r\n"),
      };
    },
  },
  debian: {
    tls: false,
    prepare: "install -d -o etcd -m 700 /var/lib/etcd",
    files: (seat) => ({
      "/lib/systemd/system/etcd.service": unit(
        "Environment=DAEMON_ARGS=\nEnvironment=ETCD_NAME=%H\nEnvironment=ETCD_DATA_DIR=/var/lib/etcd/default\n" +
          "EnvironmentFile=-/etc/default/%p\nUser=etcd\nExecStart=/usr/local/bin/etcd $DAEMON_ARGS\nRestart=on-abnormal",
      ) + "Alias=etcd2.service\n",
      "/etc/default/etcd": variables(urlVariables(seat, "http"), '"') + 'DAEMON_ARGS="--max-txn-ops 256"\n',
    }),
  },
} satisfies Record<string, EstateLayout>;

export interface Estate extends AsyncDisposable {
  site: Site;
  servers: LoneServer[];
  authority: Authority;
  urls: string[];
  /** A client's. */
  tls?: TlsFiles;
  /** For `node take-over`. */
  flags: string;
  client(tls?: TlsFiles): EtcdClient;
  /** A bare command, as from another machine. */
  quorate(...args: string[]): ReturnType<typeof quorate>;
  waitHealthy(): Promise<void>;
}

export async function startEstate(layout: EstateLayout, etcd: string, size = 3): Promise<Estate> {
  await using held = new AsyncDisposableStack();
  const site = held.use(await startSite(etcd));
  const { shared } = site;
  const numbers = Array.from({ length: size }, (_, index) => index + 1);
  const [scheme, ips] = [layout.tls ? "https" : "http", numbers.map((number) => `10.0.0.${number}`)];
  const all = ips.map((ip, index) => `etcd${index + 1}=${scheme}://${ip}:2380`).join();
  const authority = await createAuthority(shared.file("pki"), "ca", { keyType: "rsa" });
  const pair = (name: string, hosts: string[]): Promise<TlsFiles> =>
    authority.issue(name, { hosts: [...hosts, "127.0.0.1", "etcd.example"], keyType: "rsa", keyFormat: "traditional" });
  await pair("all", ips);
  const tls = layout.tls ? await authority.issue("client", { usage: "client" }) : undefined;
  shared.write("token", (await quorate(["token", "new"])).stdout);
  shared.write("password", `${ROOT_PASSWORD}\r\n`);
  const servers = await Promise.all(numbers.map(async (number) => {
    const [server, ip] = [await site.boot(number), ips[number - 1]];
    await pair(server.name, [ip]);
    const files = Object.entries(layout.files({ name: `etcd${number}`, ip, all })).map(([path, text], index) => {
      shared.write(`${server.name}-${index}`, text);
      return `install -D -m 644 /mnt/${server.name}-${index} ${path}`;
    });
    await server.run(`systemd-sysusers --inline "u etcd -"; cp /mnt/token .; PAIR=/mnt/pki/${server.name}
      ${layout.prepare}; ${files.join("; ")}; systemctl enable --now etcd`);
    return server;
  }));
  const urls = ips.map((ip) => `${scheme}://${ip}:2379`);
  const login = layout.users ? { user: "root", password: ROOT_PASSWORD } : {};
  const loginFlags = (folder: string): string[] =>
    layout.users ? ["--user", "root", "--password-file", `${folder}/password`] : [];
  const way = ["--endpoints", urls.join(), ...tls ? ["--cacert", tls.ca, "--cert", tls.cert, "--key", tls.key] : []];
  const started = held.move();
  const estate: Estate = {
    ...{ site, servers, authority, urls, tls },
    flags: ["--token-file", "token", ...loginFlags("/mnt")].join(" "),
    client: (files = tls) => new EtcdClient(urls, files, login),
    quorate: (...args) => quorate([...args, ...way, ...loginFlags(shared.path), "--json"]),
    async waitHealthy() {
      await until("a healthy cluster", async () => (await estate.quorate("health")).code === 0, { intervalMs: 250 });
    },
    [Symbol.asyncDispose]: () => started.disposeAsync(),
  };
  return estate;
}

export interface Tenants extends AsyncDisposable {
  writer: Writer;
  /** That Patroni has stayed the primary, and that no lease, write or history is lost. */
  assertUndisturbed(): Promise<void>;
}

/** Patroni, and a Go client that writes and holds a lease. Both dial the members themselves. */
export async function startTenants(estate: Estate, { users }: EstateLayout): Promise<Tenants> {
  await using held = new AsyncDisposableStack();
  const { urls, tls } = estate;
  const patroni = held.use(
    await startPatroni("pg1", {
      hosts: urls.map((url) => new URL(url).host),
      ...tls && { protocol: "https", cacert: tls.ca, cert: tls.cert, key: tls.key },
      ...users && { username: "root", password: ROOT_PASSWORD },
    }),
  );
  const client = held.use(estate.client());
  const [lock, firstRevision] = [await client.range("/service/demo/leader"), await client.put("history", "first")];
  await client.put("history", "second");
  const lease = held.use(await client.holdLease("/held", 30));
  const writer = held.use(new Writer(estate.client(), { pauseMs: 25 }));
  const started = held.move();
  return {
    writer,
    async assertUndisturbed() {
      const rounds = patroni.roundsAsLeader();
      await patroni.child.waitFor("a round as the leader", () => patroni.roundsAsLeader() > rounds);
      await writer.waitForWrites();
      assert.doesNotMatch(patroni.child.log(), /demot/i);
      assert.deepEqual(await client.range("/service/demo/leader"), lock);
      assert.deepEqual([lease.lost, await client.get("history", firstRevision)], [undefined, "first"]);
      assert.deepEqual(await writer.lostKeys(client), []);
    },
    [Symbol.asyncDispose]: () => started.disposeAsync(),
  };
}

const outputOf = async (server: LoneServer, script: string): Promise<string> =>
  (await server.run(script)).stdout.trim();

/** The unit that runs the server's etcd. */
export function unitOfEtcd(server: LoneServer): Promise<string> {
  return outputOf(server, 'sed -n "s|^0::.*/||p" /proc/$(pgrep -x etcd)/cgroup');
}

/** Takes the members over one by one, hands all back at once, and takes all over at once. */
export async function takeOverTwice(estate: Estate, tenants: Tenants): Promise<void> {
  const { servers, flags } = estate;
  const onAll = (script: string): Promise<string[]> => Promise.all(servers.map((server) => outputOf(server, script)));
  const runBy = async (): Promise<string[]> => await Promise.all(servers.map(unitOfEtcd));
  const facts = "ps -C etcd -o user=,nice=; ss -Hltn 'sport <= 2380' | awk '{ print $4 }' | sort";
  const before = [await onAll(facts), (await estate.quorate("member", "list")).json()];
  const assertSame = async (unit: string): Promise<void> => {
    assert.deepEqual(await runBy(), servers.map(() => unit));
    assert.deepEqual([await onAll(facts), (await estate.quorate("member", "list")).json()], before);
    assert.deepEqual((await estate.quorate("maintenance", "list")).json().reservations, []);
    await tenants.assertUndisturbed();
  };

  await servers[0].run(
    `quorate node take-over ${flags} --dry-run | grep '^name: etcd1'; test ! -e /var/lib/quorate-node`,
  );
  await servers[0].run(`quorate node take-over ${flags}; quorate health; systemctl restart etcd`);
  const { nodes } = (await estate.quorate("node", "list")).json();
  assert.deepEqual(nodes.map(({ state }: { state: string }) => state), ["serving", "not managed", "not managed"]);
  for (const server of servers.slice(1)) await server.run(`quorate node take-over ${flags}`);
  await assertSame("quorate-node.service");
  assert.equal((await servers[0].run(`quorate node take-over ${flags} --json`)).json().changed, false);

  await onAll("quorate node hand-back; systemctl is-enabled etcd; ! systemctl cat quorate-node");
  await assertSame("etcd.service");
  await onAll(`quorate node take-over ${flags}`);
  await assertSame("quorate-node.service");
  // A write that is in flight as a member stops may fail, as in any restart.
  const { failures, acknowledged } = tenants.writer;
  console.log(`${failures.length} of ${acknowledged.length} writes failed in ${3 * servers.length} restarts`);
  assert.ok(failures.length <= 3 * servers.length, JSON.stringify(failures));
}
