// Where a release of etcd comes from, and how its files are read.
import { basename, dirname, join, resolve } from "node:path";
import { isLoopback } from "../../../core/endpoint.ts";
import { messageOf, QuorateError, systemReason } from "../../../core/errors.ts";
import { quote } from "../../../core/text.ts";
import { type Environment, foreign } from "../../../discovery/choose.ts";
import { parseNoProxy } from "../../../net/no-proxy.ts";
import { trustedRoots } from "../../../net/tls-files.ts";
import { statIfExists } from "../../../sys/files.ts";

const RELEASES = "https://github.com/etcd-io/etcd/releases/download";
const ARCHITECTURES: Record<string, string> = { x86_64: "amd64", aarch64: "arm64" };

/** Each is a URL or an absolute path. */
export interface ReleaseSource {
  archive: string;
  sums: string;
  /** As the sums name it. */
  names: string[];
}

/** `from` is a tarball, a folder that holds one, or a mirror that is laid out like etcd's own address. */
export async function releaseSource(version: string, from: string = RELEASES): Promise<ReleaseSource> {
  const name = `etcd-v${version}-linux-${ARCHITECTURES[Deno.build.arch]}.tar.gz`;
  if (!from.includes("://")) {
    const archive = (await statIfExists(from))?.isDirectory ? resolve(from, name) : resolve(from);
    return { archive, sums: join(dirname(archive), "SHA256SUMS"), names: [basename(archive), name] };
  }
  const url = URL.parse(from);
  if (from.includes("@")) {
    throw new QuorateError("usage", "--from must hold no password: other users can read a command line");
  }
  if (!url || !/^https?:$/.test(url.protocol)) {
    throw new QuorateError("usage", `--from: ${quote(from)} is no file, and no http or https URL`);
  }
  if (!/\.(tar\.gz|tgz)$/.test(url.pathname)) url.pathname = `${url.pathname.replace(/\/$/, "")}/v${version}/${name}`;
  return { archive: url.href, sums: new URL("SHA256SUMS", url).href, names: [basename(url.pathname), name] };
}

/** Whoever is on the way could change both the file and its sum. */
export function isOpenToOthers(place: string): boolean {
  const url = URL.parse(place);
  return url?.protocol === "http:" && !isLoopback(url.hostname.replace(/^\[|\]$/g, ""));
}

/** Gives the bytes to `use`, with the place that they came from in the end. A missing file is `not-found`. */
export async function readPlace<T>(
  place: string,
  { env, signal }: { env: Environment; signal: AbortSignal },
  use: (bytes: ReadableStream<Uint8Array>, from: string) => Promise<T>,
): Promise<T> {
  const url = place.startsWith("/") ? undefined : new URL(place);
  const shown = quote(url ? url.origin + url.pathname : place);
  if (!url) {
    const file = await Deno.open(place).catch((cause) => {
      throw new QuorateError(
        cause instanceof Deno.errors.NotFound ? "not-found" : "usage",
        `cannot read ${shown}: ${systemReason(cause)}`,
      );
    });
    return await use(file.readable, place);
  }
  using client = Deno.createHttpClient({ caCerts: trustedRoots(undefined), proxy: proxyFor(url, env) });
  try {
    const response = await fetch(url, { client, signal });
    if (response.ok) return await use(response.body ?? ReadableStream.from([]), response.url);
    await response.body?.cancel();
    throw new QuorateError(
      response.status === 404 ? "not-found" : "unavailable",
      `${shown} answers with status ${response.status}; check the version and --from`,
    );
  } catch (cause) {
    signal.throwIfAborted();
    if (!(cause instanceof TypeError)) throw cause;
    const remedy = "fetch the tarball in another way, and give it as --from";
    throw new QuorateError(
      "unavailable",
      `cannot download ${shown}: ${messageOf(cause.cause ?? cause).split(": ").at(-1)}; ${remedy}`,
      { cause },
    );
  }
}

function proxyFor({ protocol, hostname, port }: URL, env: Environment): { url: string } | undefined {
  const name = protocol === "https:" ? "https_proxy" : "http_proxy";
  const proxy = foreign(env, name.toUpperCase(), name)?.value;
  const target = {
    transport: "tcp",
    hostname: hostname.replace(/^\[|\]$/g, ""),
    port: Number(port) || (protocol === "https:" ? 443 : 80),
  } as const;
  const direct = isLoopback(target.hostname) || parseNoProxy(foreign(env, "NO_PROXY", "no_proxy")?.value ?? "")(target);
  return proxy && !direct ? { url: proxy } : undefined;
}
