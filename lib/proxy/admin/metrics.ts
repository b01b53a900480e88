import { Counter, Gauge, Histogram, Registry } from "prom-client";
import { printable } from "../../core/text.ts";
import type { MethodCodec } from "../../etcd/wire/codec.ts";
import type { CallObserver } from "../../etcd/wire/transport.ts";
import { STATES } from "../failover/standing.ts";
import type { Backend } from "../pool/backend.ts";
import {
  CUT_REASONS,
  type CutReason,
  type ProxyObserver,
  REFUSAL_REASONS,
  type RefusalReason,
} from "../pool/observer.ts";
import type { ProxyStatus } from "./status.ts";

const BUCKETS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10];

export class ProxyMetrics implements ProxyObserver {
  readonly #registry = new Registry();
  readonly #ready = this.#gauge("quorate_proxy_ready", "1 while a member answers.");
  readonly #healthy = this.#gauge("quorate_proxy_healthy_members", "Members that are healthy.");
  readonly #clients = this.#gauge("quorate_proxy_clients", "Clients that are relayed, or wait for a member.");
  readonly #limit = this.#gauge("quorate_proxy_max_connections", "The limit on clients.");
  readonly #connections = this.#gauge("quorate_proxy_connections", "Relayed connections.", ["member", "url"]);
  readonly #state = this.#gauge("quorate_proxy_member_state", "1 for the state that the address is in.", [
    "member",
    "url",
    "state",
  ]);
  readonly #drained = this.#gauge("quorate_proxy_member_drained", "1 while the member is drained.", ["member", "url"]);
  readonly #usable = this.#gauge("quorate_proxy_member_usable", "0 while new connections fail there.", [
    "member",
    "url",
  ]);
  readonly #roundTrip = this.#gauge("quorate_proxy_member_round_trip_seconds", "The least of the last minute.", [
    "member",
    "url",
  ]);
  readonly #failures = this.#counter(
    "quorate_proxy_member_failures_total",
    "Times that it stopped answering, other than under a drain mark.",
    ["url"],
  );
  readonly #patience = this.#gauge(
    "quorate_proxy_failover_after_seconds",
    "The silence that would cost a member its clients now.",
  );
  readonly #memory = this.#gauge("process_resident_memory_bytes", "Resident memory.");
  readonly #transitions = this.#counter("quorate_proxy_member_transitions_total", "Changes into each state.", [
    "url",
    "state",
  ]);
  readonly #cuts = this.#counter("quorate_proxy_cuts_total", "Connections that the proxy closed.", ["reason"]);
  readonly #refusals = this.#counter("quorate_proxy_refused_total", "Clients that got no member.", ["reason"]);
  readonly #handshakes = this.#counter(
    "quorate_proxy_failed_handshakes_total",
    "Clients' connections that ended in their TLS handshake.",
    ["url"],
  );
  readonly #dials = this.#histogram(
    "quorate_proxy_dial_duration_seconds",
    "From accepting a client to reaching a member.",
    "result",
  );
  readonly #probes = this.#histogram("quorate_proxy_probe_duration_seconds", "Probes that were answered.", "url");
  /** The proxy's own calls to etcd, under the names that Go's gRPC clients use. */
  readonly calls: CallObserver;
  /** More text for the same page. */
  more?: () => Promise<string>;

  constructor(version: string, maxConnections: number) {
    this.#gauge("quorate_build_info", "Always 1.", ["version"]).set({ version }, 1);
    this.#limit.set(maxConnections);
    for (const reason of CUT_REASONS) this.#cuts.inc({ reason }, 0);
    for (const reason of REFUSAL_REASONS) this.#refusals.inc({ reason }, 0);
    const names = ["grpc_type", "grpc_service", "grpc_method"];
    const labels = ({ type, service, method }: MethodCodec): Record<string, string> => ({
      grpc_type: type,
      grpc_service: service,
      grpc_method: method,
    });
    const started = this.#counter("grpc_client_started_total", "Calls started.", names);
    const handled = this.#counter("grpc_client_handled_total", "Calls completed.", [...names, "grpc_code"]);
    const sent = this.#counter("grpc_client_msg_sent_total", "Messages sent.", names);
    const received = this.#counter("grpc_client_msg_received_total", "Messages received.", names);
    this.calls = {
      started: (method) => started.inc(labels(method)),
      sent: (method) => sent.inc(labels(method)),
      received: (method) => received.inc(labels(method)),
      handled: (method, code) => handled.inc({ ...labels(method), grpc_code: code }),
    };
  }

  get contentType(): string {
    return this.#registry.contentType;
  }

  async render(status: ProxyStatus): Promise<string> {
    this.#ready.set(+status.ready);
    this.#patience.set(status.failoverAfterMs / 1000);
    this.#clients.set(status.connections);
    this.#memory.set(Deno.memoryUsage().rss);
    const healthy = status.members.filter(({ state, usable }) => state === "healthy" && usable);
    this.#healthy.set(new Set(healthy.map(({ id, url }) => id === null || id === "0" ? url : id)).size);
    for (const each of [this.#connections, this.#state, this.#drained, this.#usable, this.#roundTrip, this.#failures]) {
      each.reset();
    }
    for (const { id, name, url, state, drained, usable, connections, roundTripMs, failures } of status.members) {
      const labels = { member: printable(name || (id ?? "")), url: printable(url) };
      this.#connections.set(labels, connections);
      this.#drained.set(labels, +drained);
      this.#usable.set(labels, +usable);
      this.#failures.inc({ url: labels.url }, failures);
      if (roundTripMs !== null) this.#roundTrip.set(labels, roundTripMs / 1000);
      for (const each of STATES) this.#state.set({ ...labels, state: each }, +(each === state));
    }
    return await this.#registry.metrics() + (await this.more?.() ?? "");
  }

  dialled(ms: number, connected: boolean): void {
    this.#dials.observe({ result: connected ? "success" : "error" }, ms / 1000);
  }

  probed({ endpoint }: Backend, ms: number): void {
    this.#probes.observe({ url: endpoint.url }, ms / 1000);
  }

  changed({ endpoint, standing }: Backend): void {
    this.#transitions.inc({ url: endpoint.url, state: standing.state });
  }

  forgot({ endpoint: { url } }: Backend): void {
    this.#probes.remove({ url });
    this.#handshakes.remove({ url });
    for (const state of STATES) this.#transitions.remove({ url, state });
  }

  cut(reason: CutReason, connections: number): void {
    this.#cuts.inc({ reason }, connections);
  }

  refused(reason: RefusalReason): void {
    this.#refusals.inc({ reason });
  }

  handshakeFailed({ endpoint }: Backend): void {
    this.#handshakes.inc({ url: endpoint.url });
  }

  #gauge(name: string, help: string, labelNames: string[] = []): Gauge {
    return new Gauge({ name, help, labelNames, registers: [this.#registry] });
  }

  #counter(name: string, help: string, labelNames: string[]): Counter {
    return new Counter({ name, help, labelNames, registers: [this.#registry] });
  }

  #histogram(name: string, help: string, label: string): Histogram {
    return new Histogram({ name, help, labelNames: [label], buckets: BUCKETS, registers: [this.#registry] });
  }
}
