// Asks a source of first endpoints: patiently for a command, and briefly for the proxy.
import { type Endpoint, endpointAt, ETCD_CLIENT_PORT, parseEndpoints, type TcpAddress } from "../../core/endpoint.ts";
import { blaming, isKind, messageOf, QuorateError } from "../../core/errors.ts";
import { formatDuration } from "../../core/units.ts";
import type { Route } from "../../net/route.ts";
import { retry } from "../../sys/retry.ts";
import { scope } from "../../sys/time.ts";
import type { Access, AccessSettings, ResolveOptions } from "../access.ts";
import { type EndpointSource, foreign } from "../choose.ts";
import type { Preset } from "../presets/preset.ts";

const PROXY_WAIT_MS = 3000;
const ATTEMPT_MS = 10_000;
// For commands that have no deadline of their own.
const PATIENCE_MS = 300_000;

export interface Inquiry extends ResolveOptions {
  settings: AccessSettings;
  presets: Preset[];
  route: Route;
  /** Whether an address with no scheme uses TLS. */
  tls: boolean;
  /** Only a supervisor's CA is wanted. */
  caOnly?: boolean;
}

export type Discovered = Pick<Access, "endpoints" | "supervisor">;

export async function askSource(source: EndpointSource, inquiry: Inquiry): Promise<Discovered> {
  switch (source.kind) {
    case "endpoints":
      return { endpoints: blaming(source.origin, () => parseEndpoints(source.value, { tls: inquiry.tls })) };
    case "kubeconfig": {
      const { readKubeconfig } = await import("./kubeconfig.ts");
      const { podEndpoints } = await import("./pods.ts");
      const api = await readKubeconfig(source.value);
      const ask = (signal: AbortSignal): Promise<Endpoint[]> => podEndpoints(api, inquiry.log, signal);
      return { endpoints: await persist(`the API server ${api.endpoint.url}`, ask, inquiry) ?? [] };
    }
    case "discoverySrv": {
      const { parseDomain, srvEndpoints } = await import("./srv.ts");
      const domain = blaming(source.origin, () => parseDomain(source.value));
      const name = inquiry.settings.discoverySrvName ?? foreign(inquiry.env, "ETCDCTL_DISCOVERY_SRV_NAME")?.value;
      const ask = (signal: AbortSignal): Promise<Endpoint[]> => srvEndpoints(domain, { ...inquiry, name, signal });
      return { endpoints: await persist(`DNS for ${domain}`, ask, inquiry) ?? [] };
    }
    case "server":
      return await askSupervisor(source, inquiry);
  }
}

async function askSupervisor(source: EndpointSource, inquiry: Inquiry): Promise<Discovered> {
  const { fetchCa, fetchMembers, parseServerUrl } = await import("./supervisor.ts");
  const { findToken } = await import("./token.ts");
  const { route, log } = inquiry;
  const { isNodeToken, NODE_SUPERVISOR_PORT, supervisorsCa } = await import("./node-token.ts");
  const parse = (port?: number): TcpAddress => blaming(source.origin, () => parseServerUrl(source.value, port));
  const written = parse();
  const token = await findToken(inquiry.settings, inquiry.env, inquiry.presets);
  const managed = isNodeToken(token.text);
  const address = managed ? parse(NODE_SUPERVISOR_PORT) : written;
  const endpoint = endpointAt(address, true);
  if (token.caHash === undefined && !managed) {
    log.warn(
      `the token has no CA hash, so ${endpoint.url} is taken on trust; use the long form, which starts with K10`,
    );
  }
  let ca = managed ? (await supervisorsCa(token.text)).cert : undefined;
  const endpoints = await persist(`the supervisor ${endpoint.url}`, async (signal) => {
    ca ??= await fetchCa({ endpoint, token, route, signal });
    return inquiry.caOnly ? [] : await fetchMembers({ endpoint, token, route, signal }, ca);
  }, inquiry);
  const fallback = endpointAt({ ...address, port: ETCD_CLIENT_PORT }, inquiry.tls);
  if (!endpoints && !inquiry.caOnly) log.warn(`falling back to ${fallback.url}`);
  return { endpoints: endpoints ?? [fallback], supervisor: ca === undefined ? undefined : { ca, port: address.port } };
}

/** A command retries what can pass. The proxy asks once, and gets a warning and no result in place of an error. */
async function persist<T>(
  who: string,
  ask: (signal: AbortSignal) => Promise<T>,
  { proxy, log, signal }: Inquiry,
): Promise<T | undefined> {
  const limitMs = proxy ? PROXY_WAIT_MS : ATTEMPT_MS;
  const attempt = async (): Promise<T> => {
    const silent = (): Error => new QuorateError("unavailable", `no answer from ${who} in ${formatDuration(limitMs)}`);
    using limit = scope(signal, limitMs, silent);
    return await ask(limit.signal);
  };
  if (proxy) {
    return await attempt().catch((error) => {
      signal.throwIfAborted();
      if (!(error instanceof QuorateError)) throw error;
      return void log.warn(error.message);
    });
  }
  const giveUpAt = performance.now() + PATIENCE_MS;
  let reported = "";
  try {
    return await retry(attempt, {
      signal,
      capMs: 1000,
      when: (error) => isKind(error, "unavailable") && performance.now() < giveUpAt,
      onRetry(error: unknown): void {
        if (messageOf(error) !== reported) log.info(`${reported = messageOf(error)}; trying again`);
      },
    });
  } catch (error) {
    if (error !== signal.reason || !isKind(error, "unavailable")) throw error;
    throw new QuorateError("unavailable", `${messageOf(error)}: no answer from ${who}`);
  }
}
