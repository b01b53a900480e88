import { type Address, isLoopback, type TcpAddress } from "../core/endpoint.ts";
import { QuorateError } from "../core/errors.ts";
import { directRoute, type Route } from "../sys/route.ts";
import { loadTlsFiles } from "../sys/tls-files.ts";
import type { AccessSettings } from "./access.ts";
import { type Environment, foreign, hasTlsFile, isFlag, own, parseGiven } from "./choose.ts";

/** The route that `--egress-proxy` asks for. Without that flag, `HTTPS_PROXY` is ignored. */
export async function chooseRoute(settings: AccessSettings, env: Environment): Promise<Route> {
  const chosen = own(settings, "egressProxy", env);
  const fromEnv = chosen?.value.trim() === "env";
  const given = fromEnv ? foreign(env, "HTTPS_PROXY", "https_proxy") : chosen;
  if (!given) return directRoute;
  const { parseEgressUrl, tunnelRoute } = await import("../sys/tunnel.ts");
  const { parseNoProxy } = await import("../sys/no-proxy.ts");
  const proxy = parseGiven(given, parseEgressUrl);
  if (proxy.authorization && isFlag(given)) {
    throw new QuorateError(
      "usage",
      "others can read a command line; put a URL with a password in QUORATE_EGRESS_PROXY",
    );
  }
  const paths = { cacert: settings.egressCacert, cert: settings.egressCert, key: settings.egressKey };
  if (hasTlsFile(paths) && !proxy.endpoint.tls) {
    throw new QuorateError("usage", "--egress-cacert, --egress-cert and --egress-key need an https:// egress proxy");
  }
  if ((paths.cert === undefined) !== (paths.key === undefined)) {
    throw new QuorateError("usage", "a client certificate needs its key: give both --egress-cert and --egress-key");
  }
  // Read for each tunnel, so that a proxy that runs for months follows a renewal. A half-replaced pair is passed over.
  let material = await loadTlsFiles(paths);
  const trust = async (): Promise<typeof material> => material = await loadTlsFiles(paths).catch(() => material);
  const excluded = parseNoProxy(foreign(env, "NO_PROXY", "no_proxy")?.value ?? "");
  // To a proxy on another machine, a loopback address would mean that machine.
  const bypass = (target: TcpAddress): boolean =>
    fromEnv && (excluded(target) || (isLocal(target) && !isLocal(proxy.endpoint.address)));
  return tunnelRoute(proxy, { trust, bypass });
}

function isLocal(address: Address): boolean {
  return address.transport === "unix" || isLoopback(address.hostname);
}
