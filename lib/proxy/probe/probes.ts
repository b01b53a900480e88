import type { Backend } from "../pool/backend.ts";
import type { Probe } from "../pool/monitor.ts";
import { askAgainWhileOverdue } from "./ask-again.ts";
import { locate } from "./distance.ts";
import { EtcdProbe, type EtcdProbeOptions } from "./etcd-probe.ts";
import { type PingOptions, pingProbe, tcpProbe } from "./simple-probes.ts";

export const PROBES = ["quorum", "ping", "tcp"] as const;
export type ProbeKind = typeof PROBES[number];

/** With a fixed list and a probe that is not etcd's, the proxy fronts any TCP service. */
export function speaksEtcd(settings: { static: boolean; probe: ProbeKind }): boolean {
  return !settings.static || settings.probe === "quorum";
}

export function probeFor(
  kind: ProbeKind,
  options: EtcdProbeOptions,
  supervisor: Pick<PingOptions, "port" | "ca">,
): Probe {
  const { signal, pool } = options;
  const { route } = pool.options.transport;
  const once = kind === "quorum"
    ? undefined
    : kind === "tcp"
    ? tcpProbe(signal)
    : pingProbe({ ...supervisor, route, signal });
  const steady: Probe | undefined = once &&
    ((backend) => askAgainWhileOverdue(() => once(backend), pool.detector.thresholdMs));
  if (steady && !speaksEtcd({ static: options.static, probe: kind })) {
    return async (backend) => {
      const startedAt = performance.now();
      const outcome = await steady(backend);
      if (outcome.kind === "answered") {
        if (backend.distance.roundTripMs === undefined) locate(backend);
        backend.distance.measured(performance.now() - startedAt);
      }
      // There is no cluster to name, so any address that is not known to be down may get a client.
      if (outcome.kind !== "excluded") backend.tell({ type: "reached" });
      return outcome;
    };
  }
  const probes = new WeakMap<Backend, EtcdProbe>();
  return (backend) => {
    const probe = probes.get(backend) ?? new EtcdProbe(backend, { ...options, steady });
    probes.set(backend, probe);
    return probe.run();
  };
}
