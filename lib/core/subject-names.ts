import { isIp, tryParseEndpoint } from "./endpoint.ts";

/** As Go's TLS client decides: by the SANs alone, never the common name. */
export function covers({ subjectAltName }: { subjectAltName?: string }, host: string): boolean {
  return (subjectAltName ?? "").toLowerCase().split(", ").some((entry) => {
    if (!isIp(host)) return entry === `dns:${host}` || entry === `dns:${host.replace(/^[^.]+(?=\.)/, "*")}`;
    const address = entry.startsWith("ip address:") ? tryParseEndpoint(entry.slice(11))?.address : undefined;
    return address?.transport === "tcp" && address.hostname === host;
  });
}
