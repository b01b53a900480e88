import { type Endpoint, isIp, tryParseEndpoint } from "../../core/endpoint.ts";
import { QuorateError, systemReason } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import type { Logger } from "../../sys/log.ts";
import { abortable } from "../../sys/time.ts";

export interface SrvOptions {
  /** The suffix that tells apart several clusters in one domain. */
  name?: string;
  /** TLS files were given, so records must not lead to a connection without TLS. */
  tls: boolean;
  log: Logger;
  signal: AbortSignal;
}

export function parseDomain(text: string): string {
  const domain = text.trim().toLowerCase().replace(/\.$/, "");
  if (domain.length <= 200 && /^[\w-]{1,63}(\.[\w-]{1,63})*$/.test(domain) && !isIp(domain)) return domain;
  throw new QuorateError("usage", `${quote(text)} is not a domain; write it like example.com`);
}

/** Both of etcd's client services are asked at once. One of them is enough. */
export async function srvEndpoints(domain: string, { name, tls, log, signal }: SrvOptions): Promise<Endpoint[]> {
  if (name !== undefined && !/^[\w-]{1,46}$/.test(name)) {
    throw new QuorateError("usage", `${quote(name)} is not an SRV service name: use letters, digits and hyphens`);
  }
  const [secureName, plainName] = ["_etcd-client-ssl", "_etcd-client"].map((service) =>
    `${service}${name === undefined ? "" : `-${name}`}._tcp.${domain}`
  );
  const answers = await abortable(
    Promise.allSettled([query(secureName, true, signal), query(plainName, false, signal)]),
    signal,
  );
  const [secure, plain] = answers.map((answer) => answer.status === "fulfilled" ? answer.value : []);
  // DNS is easily forged, and a password would follow a forged record in the clear.
  if (tls && plain.length > 0) log.warn(`passing over the records of ${plainName}, because TLS files are in use`);
  const endpoints = tls ? secure : [...secure, ...plain];
  if (endpoints.length > 0) return endpoints;
  const failure = answers.find((answer) => answer.status === "rejected");
  const why = failure ? `cannot look up the SRV records of ${domain}: ${systemReason(failure.reason)}` : undefined;
  const wanted = tls ? secureName : `${secureName} or ${plainName}`;
  throw new QuorateError("unavailable", why ?? `DNS has no SRV record for ${wanted}; check the domain`);
}

async function query(name: string, tls: boolean, signal: AbortSignal): Promise<Endpoint[]> {
  try {
    const records = await Deno.resolveDns(`${name}.`, "SRV", { signal });
    // A target of "." says that there is no such service.
    return records.sort((a, b) => a.priority - b.priority || b.weight - a.weight)
      .flatMap(({ target, port }) => tryParseEndpoint(`${target.replace(/\.$/, "")}:${port}`, { tls }) ?? []);
  } catch (error) {
    if (error instanceof Deno.errors.NotFound) return [];
    throw error;
  }
}
