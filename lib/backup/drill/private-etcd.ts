// An etcd for a drill. It has no port, only sockets in a private folder, and it does not outlive us even if we are killed.
import { join } from "node:path";
import { Cluster } from "../../cluster/cluster.ts";
import { endpointAt } from "../../core/endpoint.ts";
import { QuorateError } from "../../core/errors.ts";
import { printable } from "../../core/text.ts";
import { directRoute } from "../../net/route.ts";
import { TlsFiles } from "../../net/tls-files.ts";
import { makeCertificate, newPrivateKey } from "../../net/x509.ts";
import { keepDescriptorsFromChildren } from "../../sys/descriptors.ts";
import { type Owner, writeAtomic } from "../../sys/files.ts";
import { type Reporting, silentLogger } from "../../sys/log.ts";
import { scope } from "../../sys/time.ts";
import { cannotWrite } from "../store/writable.ts";

/** Nothing listens there, and a cluster of one dials nobody. */
export const DRILL_MEMBER = { name: "drill", peerUrls: ["http://drill.invalid:2380"] };
const [CLIENT_SOCKET, LOG_FILE] = ["client:0", "etcd.log"];
const DAY_MS = 86_400_000;
const QUOTA_BYTES = 128e9;
// Each script waits for the end of its stdin, which comes when we close it or die.
const REMOVE_AT_END = 'cat > /dev/null; sleep "$1"; rm -rf "$0"';
const KILL_AT_END = `exec 3<&0
"$@" > ${LOG_FILE} 2>&1 & etcd=$!
(cat <&3; kill -9 $etcd) & killer=$!
wait $etcd; kill $killer`;

function startScript(script: string, args: string[], options: Deno.CommandOptions = {}): Deno.ChildProcess {
  keepDescriptorsFromChildren();
  return new Deno.Command("/bin/sh", {
    args: ["-c", script, ...args],
    clearEnv: true,
    env: { PATH: "/usr/bin:/bin" },
    detached: true,
    stdin: "piped",
    stdout: "null",
    stderr: "null",
    ...options,
  }).spawn();
}

/** Where all of a drill's files go. */
export async function makeDrillFolder(tempDir: string): Promise<{ path: string } & AsyncDisposable> {
  const path = await Deno.makeTempDir({ dir: tempDir, prefix: ".quorate-drill-" })
    .catch((error) => Promise.reject(cannotWrite(tempDir, error)));
  // The pause lets whatever still writes there end first.
  const remover = startScript(REMOVE_AT_END, [path, "2"], { cwd: "/" });
  return {
    path,
    async [Symbol.asyncDispose](): Promise<void> {
      await Deno.remove(path, { recursive: true });
      remover.kill("SIGKILL");
      await Promise.all([remover.status, remover.stdin.close()]);
    },
  };
}

export interface PrivateEtcdOptions extends Reporting {
  program: string;
  /** It holds the data folder `data`. */
  folder: string;
  /** Who runs it, if not we. */
  owner?: Owner;
}

/** Gives it once it serves. Our certificate is named root, so it gets in whatever users the backup has. */
export async function startPrivateEtcd(options: PrivateEtcdOptions): Promise<{ cluster: Cluster } & AsyncDisposable> {
  const { program, folder, owner } = options;
  const validity = { fromMs: Date.now() - DAY_MS, untilMs: Date.now() + DAY_MS };
  const [caKey, key] = [newPrivateKey(), newPrivateKey()];
  const ca = await makeCertificate({ key: caKey, commonName: "drill", ...validity });
  const cert = await makeCertificate({ key, commonName: "root", hosts: ["localhost"], ...validity }, {
    cert: ca,
    key: caKey,
  });
  for (const [name, text] of [["ca.pem", ca], ["own.pem", cert + key]]) {
    await writeAtomic(join(folder, name), text, { owner });
  }
  if (owner) await Deno.chown(folder, owner.uid, owner.gid);

  await using held = new AsyncDisposableStack();
  const etcd = startScript(KILL_AT_END, [
    ...["etcd", program, `--name=${DRILL_MEMBER.name}`, "--data-dir=data", "--logger=zap", "--log-level=error"],
    ...[`--listen-client-urls=unixs://${CLIENT_SOCKET}`, `--advertise-client-urls=unixs://${CLIENT_SOCKET}`],
    ...["--listen-peer-urls=unix://peers:0", `--quota-backend-bytes=${QUOTA_BYTES}`],
    ...["--cert-file=own.pem", "--key-file=own.pem", "--trusted-ca-file=ca.pem", "--client-cert-auth"],
    ...["--heartbeat-interval=20", "--election-timeout=200"],
  ], { cwd: folder, ...owner && { uid: owner.uid!, gid: owner.gid! } });
  held.defer(async () => void await Promise.all([etcd.stdin.close(), etcd.status]));
  const life = held.use(scope(options.signal));
  etcd.status.then(async () => life.abort(await failureOf(program, folder)));
  // The folder's own path may be too long for a socket's.
  const endpoint = endpointAt({ transport: "unix", path: `/proc/${etcd.pid}/cwd/${CLIENT_SOCKET}` }, true);
  const tls = new TlsFiles({}, { ca, cert, key });
  const access = { endpoints: [endpoint], source: "the drill", tls, route: directRoute, dialTimeoutMs: 5000 };
  const cluster = held.use(new Cluster(access, { signal: life.signal, log: silentLogger }));
  await cluster.until((view) => view);
  const kept = held.move();
  return { cluster, [Symbol.asyncDispose]: () => kept.disposeAsync() };
}

async function failureOf(program: string, folder: string): Promise<QuorateError> {
  const lines = (await Deno.readTextFile(join(folder, LOG_FILE)).catch(() => "")).trim().split("\n");
  const said = lines.find((line) => /"level":"(fatal|panic)"|^panic:/.test(line)) ?? lines[0];
  return new QuorateError("failed", `${program} does not run on the restored data: ${printable(said.slice(0, 500))}`);
}
