import type { State } from "../failover/standing.ts";
import type { Backend } from "../pool/backend.ts";
import type { Pool } from "../pool/pool.ts";

export interface AddressStatus {
  id: string | null;
  name: string;
  url: string;
  state: State;
  reason: string;
  drained: boolean;
  /** False while the proxy's own fresh handshake fails there. */
  usable: boolean;
  /** Clients' TLS handshakes have failed there lately. */
  clientsFail: boolean;
  /** The next client would go here. */
  inUse: boolean;
  connections: number;
  /** The least of the last minute. Null until it has been measured. */
  roundTripMs: number | null;
  /** How often it has stopped answering, other than under a drain mark. */
  failures: number;
}

/** The admin port's `/status`. `members` has an entry for each address. */
export interface ProxyStatus {
  ready: boolean;
  clusterId: string | null;
  listens: string[];
  /** `--failover-after`, as stretched by recent delays. */
  failoverAfterMs: number;
  connections: number;
  members: AddressStatus[];
}

export function addressStatuses(pool: Pool): AddressStatus[] {
  const best = pool.best();
  const answering = pool.answering();
  return pool.backends.map((backend: Backend) => {
    const unwitnessed = backend.standing.state === "healthy" && !answering.includes(backend);
    const { roundTripMs } = backend.distance;
    return {
      id: backend.memberId ?? null,
      name: backend.name,
      url: backend.endpoint.url,
      state: unwitnessed ? "silent" : backend.standing.state,
      reason: unwitnessed
        ? "no answer, and no witness against it yet"
        : backend.handshakes.problem ?? backend.standing.reason,
      drained: backend.drained,
      usable: backend.handshakes.problem === undefined,
      clientsFail: backend.handshakes.clientsFail(performance.now()),
      inUse: backend === best,
      connections: backend.links.size,
      roundTripMs: roundTripMs === undefined ? null : Math.round(100 * roundTripMs) / 100,
      failures: backend.standing.failures,
    };
  });
}
