// Ways into a node's cluster, by its CA.
import { Cluster } from "../../cluster/cluster.ts";
import { uniqueEndpoints } from "../../core/endpoint.ts";
import { isKind, QuorateError } from "../../core/errors.ts";
import { UnreadableRecord } from "../../core/record.ts";
import { quote } from "../../core/text.ts";
import type { Access } from "../../discovery/access.ts";
import { hasTlsFile } from "../../discovery/choose.ts";
import { dialable } from "../../discovery/presets/layout.ts";
import { heldTlsPaths } from "../../discovery/presets/node.ts";
import { isNodeToken } from "../../discovery/sources/node-token.ts";
import type { Credentials } from "../../etcd/wire/transport.ts";
import { directRoute } from "../../net/route.ts";
import { loadTlsFiles, TlsFiles, type TlsMaterial } from "../../net/tls-files.ts";
import type { Reporting } from "../../sys/log.ts";
import type { Authority } from "../rules/authority.ts";
import { valuesOfFlag } from "../rules/flags.ts";
import { givenFilesIn } from "../rules/given-files.ts";
import type { Configuration } from "../rules/state.ts";
import type { NodeStore } from "../state/store.ts";
import { openAuthority } from "./authority.ts";
import { loadGivenTls } from "./given.ts";
import { ephemeralTls } from "./leaves.ts";

const DIAL_MS = 5000;

export async function readNodeToken(store: NodeStore): Promise<string> {
  return requireNodeToken(store, (await store.readSecrets()).token);
}

export async function readNodeTokens(store: NodeStore): Promise<{ token: string; nextToken?: string }> {
  const nextToken = await store.readNextToken();
  return { token: await readNodeToken(store), nextToken };
}

export function requireNodeToken(store: NodeStore, token: string | undefined): string {
  if (token !== undefined && isNodeToken(token)) return token;
  const remedy = 'run "quorate node up" with --token-file, or check --node-dir';
  throw new QuorateError("usage", `${quote(store.pathOf("token"))} holds no token of a node; ${remedy}`);
}

export async function readOwnAuthority(store: NodeStore, token: string): Promise<Authority | undefined> {
  return (await findOwnAuthority(store, token)).authority;
}

/** From its file, which `sealed` then holds, or else from etcd's data. It throws if the token seems to be wrong. */
export async function findOwnAuthority(
  store: NodeStore,
  token: string,
): Promise<{ authority?: Authority; sealed?: string }> {
  const sealed = await store.readText("authority");
  const path = quote(store.pathOf("authority"));
  let denial: unknown;
  try {
    if (sealed !== undefined) return { authority: openAuthority(sealed, token, path), sealed };
  } catch (error) {
    if (!isKind(error, "usage", "denied") || (error instanceof UnreadableRecord && error.newer)) throw error;
    denial = isKind(error, "denied") ? error : undefined;
  }
  const authority = await store.hasData()
    ? await (await import("./backup-copy.ts")).authorityInOwnData(store, token).catch((error) => {
      if (isKind(error, "denied")) denial ??= error;
      return undefined;
    })
    : undefined;
  // A token that has opened the CA before is the right one.
  if (authority || !denial || await store.readTokenCopy() === token) return { authority };
  const remedy = `put the cluster's own token back in ${quote(store.pathOf("token"))}, or give it with --token-file`;
  throw new QuorateError("denied", `the token does not open the CA in ${path}; ${remedy}`, { cause: denial });
}

/** For etcd's own authentication. */
export function loginOf({ flags, secrets: { password = "" } }: Configuration): Credentials | undefined {
  const [user] = valuesOfFlag(flags, "--user");
  return user === undefined ? undefined : { user, password };
}

export function accessWith(
  { tls, credentials, clusterId }: Pick<Access, "tls" | "credentials" | "clusterId">,
  endpoints: Access["endpoints"],
): Access {
  const fixed = { source: "the node", route: directRoute, dialTimeoutMs: DIAL_MS };
  return { ...fixed, endpoints: uniqueEndpoints(endpoints), tls, credentials, clusterId };
}

/** With a certificate that is made on the spot and kept nowhere, or else with the given files. */
export async function ephemeralAccess(
  { store, configuration }: { store: NodeStore; configuration: Configuration },
  authority: Authority,
  endpoints: Access["endpoints"],
): Promise<Access> {
  const present = authority.given ? await readGivenFiles(store, configuration.flags) : {};
  const tls = new TlsFiles({}, await ephemeralTls(authority, present));
  return accessWith({ tls, credentials: loginOf(configuration), clusterId: authority.clusterId }, endpoints);
}

/** The node's copies stand in for files that are being replaced, or are gone. */
async function readGivenFiles(store: NodeStore, flags: string[]): Promise<TlsMaterial> {
  const files = givenFilesIn(flags);
  if (!files) return {};
  return await loadGivenTls(files).then(({ asClient }) => asClient, async (error) => {
    const copies = await heldTlsPaths(store.path);
    return hasTlsFile(copies) ? await loadTlsFiles(copies) : Promise.reject(error);
  });
}

/** The node's cluster, for a command. It works with the node stopped, and with its certificates expired. */
export async function connectAsNode(store: NodeStore, { signal, log }: Reporting): Promise<Cluster | undefined> {
  const authority = await readOwnAuthority(store, await readNodeToken(store));
  const remembered = (await store.readMembers()).flatMap(({ clientUrls }) => clientUrls);
  const urls = [...(await store.readStatus())?.endpoints ?? [], ...remembered];
  if (!authority || urls.length === 0) return undefined;
  const node = { store, configuration: await store.readConfiguration() };
  return new Cluster(await ephemeralAccess(node, authority, dialable(urls.join())), { signal, log });
}
