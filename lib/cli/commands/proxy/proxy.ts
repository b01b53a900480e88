import manifest from "../../../../deno.json" with { type: "json" };
import { type Address, parseEndpoint, type UnixAddress } from "../../../core/endpoint.ts";
import { QuorateError } from "../../../core/errors.ts";
import { quote } from "../../../core/text.ts";
import { runSideTasks } from "../../../daemon/side-tasks.ts";
import { resolveAccess } from "../../../discovery/resolve.ts";
import { TlsFiles } from "../../../net/tls-files.ts";
import { DEFAULT_SETTINGS } from "../../../proxy/failover/detector.ts";
import { BALANCES } from "../../../proxy/failover/routing.ts";
import { defaultStateDir } from "../../../proxy/identity/state-folder.ts";
import { PROBES, speaksEtcd } from "../../../proxy/probe/probes.ts";
import { startProxy } from "../../../proxy/proxy.ts";
import { findGroup } from "../../../sys/accounts.ts";
import { silentLogger } from "../../../sys/log.ts";
import { notifySystemd } from "../../../sys/systemd.ts";
import { onAbort } from "../../../sys/time.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { alsoFromEnv, choice, count, duration, parsed, repeated, text, toggle, withDefault } from "../../flags.ts";
import { stateDirFlag } from "./adopt.ts";

function parseListen(value: string): Address {
  const { address, tls } = parseEndpoint(value.replace(/^tcp:\/\//, "").replace(/^:(?=\d+$)/, "0.0.0.0:"), {
    anyPort: true,
    port: -1,
  });
  if (tls) throw new QuorateError("usage", `${quote(value)}: the proxy never terminates TLS, so leave out the scheme`);
  if (address.transport === "tcp" && address.port < 0) throw new QuorateError("usage", `${quote(value)} has no port`);
  return address;
}

function parsePlainListen(value: string): UnixAddress {
  const address = /^unix:/i.test(value.trim()) ? parseListen(value) : undefined;
  if (address?.transport === "unix") return address;
  throw new QuorateError(
    "usage",
    `${
      quote(value)
    }: every client there acts as the proxy's etcd user, so it must be a socket, as in unix:///run/quorate/etcd.sock`,
  );
}

const flags = {
  ...alsoFromEnv({
    listen: repeated(
      withDefault(parsed("ADDR", "where clients connect: host:port or unix://PATH", parseListen), "127.0.0.1:23790"),
    ),
    plainListen: repeated(
      parsed(
        "unix://PATH",
        "also take clients in plain text there, and add TLS with the proxy's certificate",
        parsePlainListen,
      ),
    ),
    plainGroup: text("GROUP", "let this group use the sockets of --plain-listen (default: only the proxy's user)"),
    stateDir: stateDirFlag,
    balance: withDefault(
      choice(BALANCES, "one member for all new connections until it fails, or the one with the fewest"),
      "sticky",
    ),
    static: toggle("use --endpoints as given; never ask for the member list"),
    probe: withDefault(choice(PROBES, "a linearizable read, the k3s supervisor's /ping, or a connect"), "quorum"),
    supervisorPort: count(
      "the port for --probe ping (default: that of --server, else 6443, or 9345 for RKE2)",
      1,
      65535,
    ),
    supervisorCacert: text("FILE", "the CA for --probe ping (default: from --server or the preset)"),
    probeInterval: withDefault(
      duration("how often a member that carries connections is probed", 10),
      `${DEFAULT_SETTINGS.probeIntervalMs}ms`,
    ),
    failoverAfter: withDefault(
      duration("the least silence that costs a member its connections", 30),
      `${DEFAULT_SETTINGS.failoverAfterMs}ms`,
    ),
    maxConnections: count("refuse clients past this many (default: from the descriptor limit)", 1),
    stopTimeout: withDefault(duration("how long SIGTERM lets calls end"), "1s"),
    adminListen: parsed("ADDR", "serve /metrics, /healthz, /readyz and /status there", parseListen),
    compactInterval: withDefault(duration("also compact this often, as kube-apiserver does; 0 is off"), "0"),
    noRegister: toggle("write nothing to etcd; maintenance commands then do not wait for this proxy"),
  }),
  removeSelf: toggle("for a node that has given up its etcd role: remove its old member once the proxy serves"),
};

async function plainGroupId(
  { plainGroup, plainListen }: { plainGroup?: string; plainListen: UnixAddress[] },
  env: Record<string, string>,
): Promise<number | undefined> {
  if (plainGroup === undefined) return undefined;
  if (plainListen.length === 0) throw new QuorateError("usage", "--plain-group needs --plain-listen");
  const gid = await findGroup(plainGroup.trim(), env);
  if (gid !== undefined) return gid;
  throw new QuorateError("usage", `--plain-group: ${quote(plainGroup)} is not a group of this node`);
}

export default defineCommand({
  summary: "give local clients one etcd address that survives its members",
  description:
    "It forwards bytes, and never terminates its clients' TLS. It starts before etcd does, and runs until SIGTERM.",
  flags,
  examples: [
    "quorate proxy --endpoints 10.0.0.1",
    "quorate proxy --preset kubeadm --admin-listen 127.0.0.1:23791",
    "quorate proxy --preset kubeadm --plain-listen unix:///run/quorate/etcd.sock",
    "quorate proxy --static --probe tcp --endpoints 10.0.0.1:6443,10.0.0.2:6443 --listen 127.0.0.1:16443",
  ],
  timeoutMs: TIMEOUTS.none,
  longRunning: true,
  stopsWithinMs: (flags) => flags.stopTimeout,
  async run(context, { flags }) {
    const { host, signal } = context;
    const writes = flags.removeSelf ? "--remove-self" : flags.compactInterval > 0 ? "--compact-interval" : undefined;
    if (writes && (flags.noRegister || flags.static)) {
      throw new QuorateError(
        "usage",
        `${writes} cannot go with ${flags.static ? "--static" : "--no-register"}, which rules out its calls to etcd`,
      );
    }
    const plainGid = await plainGroupId(flags, host.env);
    // SIGHUP's default is to end the process.
    let reload = (): void => {};
    const forgetHangup = host.onHangup(() => reload());
    const where = { listens: [...flags.listen, ...flags.plainListen] };
    const access = await context.access(where);
    const proxy = await startProxy(access, {
      ...flags,
      plainGid,
      version: manifest.version,
      probeIntervalMs: flags.probeInterval,
      failoverAfterMs: flags.failoverAfter,
      stateDir: flags.stateDir ?? defaultStateDir(host.env, Deno.uid()),
      supervisorTls: await context.reading(TlsFiles.load({ cacert: flags.supervisorCacert })),
      rediscover: () => resolveAccess(context.globals, { env: host.env, log: silentLogger, signal, proxy: where }),
    }, context.log);
    reload = () => void proxy.reloadTls();
    await notifySystemd(host.env.NOTIFY_SOCKET, "READY=1", proxy.log);

    const tasks = runSideTasks(proxy, {
      agent: speaksEtcd(flags),
      register: !flags.noRegister,
      compactEveryMs: flags.compactInterval,
      removeSelf: flags.removeSelf,
    }, signal);
    await new Promise<void>((resolve) => onAbort(signal, resolve));
    await notifySystemd(host.env.NOTIFY_SOCKET, "STOPPING=1", proxy.log);
    await proxy.stop(flags.stopTimeout, tasks);
    forgetHangup();
    context.out.result({ stopped: true }, []);
  },
});
