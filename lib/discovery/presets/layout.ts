// What the distributions' presets have in common.
import { canBeDialled, type Endpoint, endpointAt, parseEndpoint, tryParseEndpoint } from "../../core/endpoint.ts";
import { splitList } from "../../core/text.ts";
import type { Credentials } from "../../etcd/wire/transport.ts";
import type { TlsPaths } from "../../net/tls-files.ts";
import { statIfExists } from "../../sys/files.ts";

/** What a distribution's files say about reaching its etcd. */
export interface Layout {
  endpoints: Endpoint[];
  tls: TlsPaths;
  /** Only a managed node knows it. */
  clusterId?: string;
  /** A managed node's, which is for its own endpoints only. */
  login?(): Promise<Credentials | undefined>;
}

export const LOCAL_TLS_MEMBER: Endpoint = parseEndpoint("https://127.0.0.1");

/** A path that we may not look at counts as there: reading it then gives the error that helps. */
export async function isPresent(path: string): Promise<boolean> {
  try {
    return await statIfExists(path) !== undefined;
  } catch (error) {
    return error instanceof Deno.errors.PermissionDenied;
  }
}

export async function anyPresent(paths: string[]): Promise<boolean> {
  return (await Promise.all(paths.map(isPresent))).includes(true);
}

/** The URLs in a list that can be dialled. */
export function dialable(list: string | undefined, tls: boolean = true): Endpoint[] {
  return splitList(list ?? "").flatMap((url) => tryParseEndpoint(url, { tls }) ?? []).filter(canBeDialled);
}

/**
 * The ways in that a member's own settings give. The peers that it joined are guessed to use its client port, so that
 * the cluster is still found while this node's member is down.
 */
export function memberEndpoints(setting: (name: string) => string | undefined): Endpoint[] {
  const local = [...dialable(setting("advertise-client-urls")), ...dialable(setting("listen-client-urls"))];
  const [model = LOCAL_TLS_MEMBER] = local;
  const peers = dialable(setting("initial-cluster")?.replace(/[^,=]*=/g, "")).flatMap(({ address }) =>
    address.transport === "tcp" && model.address.transport === "tcp"
      ? [endpointAt({ ...address, port: model.address.port }, model.tls)]
      : []
  );
  return [model, ...local, ...peers];
}
