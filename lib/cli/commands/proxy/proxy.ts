import manifest from "../../../../deno.json" with { type: "json" };
import { QuorateError } from "../../../core/errors.ts";
import { runSideTasks } from "../../../workflows/side-tasks.ts";
import { resolveAccess } from "../../../discovery/resolve.ts";
import { TlsFiles } from "../../../net/tls-files.ts";
import { defaultStateDir } from "../../../proxy/identity/state-folder.ts";
import { PROBES, speaksEtcd } from "../../../proxy/probe/probes.ts";
import { startProxy } from "../../../proxy/proxy.ts";
import { silentLogger } from "../../../sys/log.ts";
import { notifySystemd } from "../../../sys/systemd.ts";
import { onAbort } from "../../../sys/time.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { alsoFromEnv, choice, count, duration, text, toggle, withDefault } from "../../flags.ts";
import { stateDirFlag } from "./adopt.ts";
import { plainGroupId, servingFlags } from "./serving.ts";

const flags = {
  ...alsoFromEnv({
    ...servingFlags,
    stateDir: stateDirFlag,
    static: toggle("use --endpoints as given; never ask for the member list"),
    probe: withDefault(choice(PROBES, "a linearizable read, the k3s supervisor's /ping, or a connect"), "quorum"),
    supervisorPort: count(
      "the port for --probe ping (default: that of --server, else 6443, or 9345 for RKE2)",
      1,
      65535,
    ),
    supervisorCacert: text("FILE", "the CA for --probe ping (default: from --server or the preset)"),
    compactInterval: withDefault(duration("also compact this often, as kube-apiserver does; 0 is off"), "0"),
    noRegister: toggle("write nothing to etcd; maintenance commands then do not wait for this proxy"),
  }),
  removeSelf: toggle("for a node that has given up its etcd role: remove its old member once the proxy serves"),
};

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
