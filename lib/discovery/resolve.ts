import { type Address, parseEndpoints } from "../core/endpoint.ts";
import { readSecret } from "../sys/files.ts";
import type { Logger } from "../sys/log.ts";
import { directRoute } from "../sys/route.ts";
import { TlsFiles } from "../sys/tls-files.ts";
import type { Access, AccessSettings } from "./access.ts";

export interface ResolveOptions {
  env: Record<string, string>;
  log: Logger;
  signal: AbortSignal;
  /** Set by the proxy, which must start whatever is down, and must not be told to dial itself. */
  proxy?: { listens: Address[] };
}

export async function resolveAccess(settings: AccessSettings, _options: ResolveOptions): Promise<Access> {
  const { cacert, cert, key, user, passwordFile } = settings;
  return {
    endpoints: parseEndpoints(settings.endpoints ?? "127.0.0.1:2379", { tls: (cacert ?? cert) !== undefined }),
    source: settings.endpoints ? "--endpoints" : "the default",
    tls: await TlsFiles.load({ cacert, cert, key }),
    credentials: user && passwordFile
      ? { user, password: await readSecret(passwordFile, "the password file") }
      : undefined,
    route: directRoute,
    dialTimeoutMs: settings.dialTimeout,
    clusterId: settings.clusterId,
  };
}
