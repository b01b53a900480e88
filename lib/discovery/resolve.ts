import { type Address, type Endpoint, MAX_ENDPOINTS, parseEndpoints, uniqueEndpoints } from "../core/endpoint.ts";
import { blaming, isKind, messageOf, QuorateError } from "../core/errors.ts";
import { reachesListener } from "../net/own-address.ts";
import { TlsFiles, type TlsPaths } from "../net/tls-files.ts";
import type { Logger } from "../sys/log.ts";
import { type Access, type AccessSettings, isRancher, type ResolveOptions } from "./access.ts";
import { completeTlsPaths, type EndpointSource, givenTlsPaths, hasTlsFile, rankSources } from "./choose.ts";
import { chooseRoute } from "./egress.ts";
import { findCredentials } from "./login.ts";
import { localSupervisor, readNodeMemberName } from "./presets/k3s.ts";
import { readNodeStatus } from "./presets/node.ts";
import { findPresets, onlyPreset, type Preset, readLayout } from "./presets/preset.ts";
import { askSource, type Discovered, type Inquiry } from "./sources/lookup.ts";

const DEFAULT_ENDPOINT = "127.0.0.1:2379";
/** The `source` where nothing names a cluster. */
export const DEFAULT_SOURCE = "the default";

/** Reads the TLS files and finds the first endpoints. Only the proxy can get an empty list. */
export async function resolveAccess(settings: AccessSettings, options: ResolveOptions): Promise<Access> {
  const { env, log, proxy } = options;
  const presets = await findPresets(settings, env);
  const named = presets.some((preset) => preset.named);
  const sources = rankSources(settings, env, named);
  const source = sources.at(0);
  const givenPaths = givenTlsPaths(settings, env, named);

  const needsTls = !isPlaintext(source) &&
    (!hasTlsFile(givenPaths) || (named && !(givenPaths.cacert && givenPaths.cert)));
  const supplier = source === undefined || needsTls ? onlyPreset(presets) : undefined;
  // A managed node is quorate's own, and no guess.
  const say = supplier?.name === "node" ? log.debug : log.info;
  if (supplier && !supplier.named) say(`using the ${supplier.name} preset, detected in ${supplier.dir}`);
  const layout = supplier && await readLayout(supplier, options.signal);
  const usesPresetTls = layout && needsTls && (source !== undefined || layout.endpoints.some(mayUseTls));
  const paths = usesPresetTls ? completeTlsPaths(givenPaths, layout.tls) : givenPaths;
  const tls = await loadTls(paths, hasTlsFile(givenPaths) ? undefined : supplier);
  const credentials = await findCredentials(settings, env) ?? (source ? undefined : await layout?.login?.());
  const route = await chooseRoute(settings, env);

  const preset = presets.length === 1 ? presets[0] : undefined;
  const inquiry: Inquiry = { ...options, settings, presets, route, tls: hasTlsFile(tls.paths) };
  const found: Discovered = source
    ? await askSource(source, inquiry)
    : { endpoints: layout?.endpoints ?? parseEndpoints(DEFAULT_ENDPOINT, { tls: inquiry.tls }) };
  const origin = source?.origin ?? (supplier ? `the ${supplier.name} preset` : DEFAULT_SOURCE);
  const endpoints = uniqueEndpoints(found.endpoints).slice(0, MAX_ENDPOINTS);
  return {
    endpoints: proxy && source?.kind !== "endpoints" && (source || layout)
      ? withoutProxy(endpoints, proxy.listens, origin, log)
      : endpoints,
    source: origin,
    tls,
    credentials,
    route,
    dialTimeoutMs: settings.dialTimeout,
    clusterId: settings.clusterId ?? (source ? undefined : layout?.clusterId),
    preset: preset && await describePreset(preset, log),
    supervisor: found.supervisor ?? (proxy && await supervisorForPing(sources.slice(1), preset, inquiry)),
  };
}

function isPlaintext(source: EndpointSource | undefined): boolean {
  return source?.kind === "endpoints" &&
    blaming(source.origin, () => parseEndpoints(source.value, { tls: true })).every(({ tls }) => !tls);
}

/** kine's socket may turn out to use TLS once it is up. */
function mayUseTls({ tls, address }: Endpoint): boolean {
  return tls || address.transport === "unix";
}

async function loadTls(paths: TlsPaths, supplier: Preset | undefined): Promise<TlsFiles> {
  try {
    return await TlsFiles.load(paths);
  } catch (cause) {
    if (!supplier || !isKind(cause, "usage")) throw cause;
    const origin = `it comes from the ${supplier.name} preset, which --preset none turns off`;
    throw new QuorateError("usage", `${messageOf(cause)} (${origin})`, { cause });
  }
}

function withoutProxy(endpoints: Endpoint[], listens: Address[], origin: string, log: Logger): Endpoint[] {
  const localHosts = [Deno.hostname().toLowerCase(), ...Deno.networkInterfaces().map(({ address }) => address)];
  const others = endpoints.filter(({ address }) => !reachesListener(address, listens, localHosts));
  if (others.length === 0 && endpoints.length > 0) {
    log.warn(`${origin} names only this proxy; unless it remembers the members, give it --endpoints`);
  }
  return others;
}

async function describePreset({ name, dir, byService }: Preset, log: Logger): Promise<Access["preset"]> {
  if (name === "kubeadm") return { name, dir };
  if (name === "node") {
    return {
      name,
      dir,
      ...byService && { byService },
      nodeMemberName: (await readNodeStatus(dir).catch(() => {}))?.name,
    };
  }
  const unnamed = (error: unknown): undefined => void log.warn(`--self will match no member: ${messageOf(error)}`);
  return { name, dir, nodeMemberName: await readNodeMemberName(dir).catch(unnamed) };
}

/** `--probe ping` needs the supervisor's CA even when the endpoints came from elsewhere. */
async function supervisorForPing(
  outranked: EndpointSource[],
  preset: Preset | undefined,
  inquiry: Inquiry,
): Promise<Access["supervisor"]> {
  const server = outranked.find((source) => source.kind === "server");
  const remote = server && (await askSource(server, { ...inquiry, caOnly: true })).supervisor;
  if (remote || !isRancher(preset)) return remote;
  return await localSupervisor(preset.name, preset.dir).catch((error) => void inquiry.log.debug(messageOf(error)));
}
