import type { PeerCertificate } from "node:tls";
import { type Address, isUnspecified } from "../core/endpoint.ts";
import { covers } from "../core/subject-names.ts";
import type { Logger } from "../sys/log.ts";
import type { Backend } from "./backend.ts";
import { logFields } from "./pool.ts";

const WARNING = "the member's certificate does not cover the address that clients dial; add it to the SANs";

/** Clients verify the member's certificate against the address that they dialled, which is ours. */
export function warnIfUncovered(
  certificate: PeerCertificate,
  backend: Backend,
  { listens, log }: { listens: Address[]; log: Logger },
): void {
  for (const listen of listens) {
    if (listen.transport !== "tcp") continue;
    const address = isUnspecified(listen.hostname) ? "127.0.0.1" : listen.hostname;
    if (covers({ subjectAltName: certificate.subjectaltname }, address)) continue;
    log.warn(WARNING, { ...logFields(backend), address, covers: certificate.subjectaltname });
  }
}
