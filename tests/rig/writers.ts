// Clients that write without stopping and record what a failure cost them.
import { Buffer } from "node:buffer";
import { setTimeout as delay } from "node:timers/promises";
import { reasonOf } from "../../scripts/tools/store.ts";
import { httpClient, type TlsFiles } from "./pki.ts";
import { until } from "./wait.ts";

export interface WriterOptions {
  tls?: TlsFiles;
  /** Between writes. Defaults to 10 ms. A function is asked before each pause. */
  pauseMs?: number | (() => number);
  timeoutMs?: number;
  /** Defaults to one that no other writer has. */
  prefix?: string;
}

/** Times are in milliseconds since the epoch, comparable with `Date.now()`. */
export interface Gap {
  ms: number;
  from: number;
  to: number;
}

interface Transport {
  put(key: string, value: string, timeoutMs: number): Promise<unknown>;
  close(): void;
}

export const REQUEST_TIMEOUT_MS = 10_000;
/** Keeps a writer with no pause from spinning while connections are refused. */
const PAUSE_AFTER_FAILURE_MS = 10;

export class Writer implements AsyncDisposable {
  readonly prefix: string;
  /** Each key's value is the key itself. */
  readonly acknowledged: { key: string; at: number; latencyMs: number }[] = [];
  readonly failures: { key: string; at: number; error: string }[] = [];
  readonly #startedAt = Date.now();
  readonly #stopping = new AbortController();
  readonly #transport: Transport;
  readonly #done: Promise<void>;
  #stoppedAt?: number;

  constructor(transport: Transport, options: WriterOptions) {
    this.prefix = options.prefix ?? `/writer/${crypto.randomUUID().slice(0, 8)}/`;
    this.#transport = transport;
    this.#done = this.#loop(options);
  }

  async #loop({ pauseMs = 10, timeoutMs = REQUEST_TIMEOUT_MS }: WriterOptions): Promise<void> {
    const { signal } = this.#stopping;
    const stopped = new Promise<void>((resolve) => signal.addEventListener("abort", () => resolve()));
    const write = async (key: string): Promise<number> => {
      const pause = typeof pauseMs === "number" ? pauseMs : pauseMs();
      const started = performance.now();
      try {
        await this.#transport.put(key, key, timeoutMs);
        if (!signal.aborted) this.acknowledged.push({ key, at: Date.now(), latencyMs: performance.now() - started });
        return pause;
      } catch (error) {
        if (!signal.aborted) this.failures.push({ key, at: Date.now(), error: reasonOf(error) });
        return Math.max(pause, PAUSE_AFTER_FAILURE_MS);
      }
    };
    const writeAll = async (): Promise<void> => {
      for (let sequence = 0; !signal.aborted; sequence++) {
        const pause = await write(this.prefix + String(sequence).padStart(8, "0"));
        if (pause > 0) await delay(pause, undefined, { signal }).catch(() => {});
      }
    };
    await Promise.race([writeAll(), stopped]);
    this.#transport.close();
  }

  /** The longest stretch without a success that ended after `since`. One still open counts up to now, or the stop. */
  longestGap(since = 0): Gap {
    const times = [...this.acknowledged.map(({ at }) => at), this.#stoppedAt ?? Date.now()];
    // Connecting for the first time is not an outage, unless it never succeeds.
    let from = this.acknowledged[0]?.at ?? this.#startedAt;
    let longest: Gap = { ms: 0, from, to: from };
    for (const to of times) {
      if (to >= since && to - from > longest.ms) longest = { ms: to - from, from, to };
      from = to;
    }
    return longest;
  }

  /** Waits for this many more successes. */
  async waitForWrites(count = 1, timeoutMs?: number): Promise<void> {
    const target = this.acknowledged.length + count;
    await until(`${count} more acknowledged writes`, () => this.acknowledged.length >= target, {
      timeoutMs,
      intervalMs: 10,
      detail: () => `Last failure: ${this.failures.at(-1)?.error ?? "none"}`,
    });
  }

  /** The acknowledged keys that etcd does not have. */
  async lostKeys(client: { range(prefix: string): Promise<{ key: string }[]> }): Promise<string[]> {
    const acknowledged = this.acknowledged.map(({ key }) => key);
    const stored = new Set((await client.range(this.prefix)).map(({ key }) => key));
    return acknowledged.filter((key) => !stored.has(key));
  }

  /** Returns at once. A write still in flight counts as neither a success nor a failure. */
  async stop(): Promise<void> {
    this.#stoppedAt ??= Date.now();
    this.#stopping.abort();
    await this.#done;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }
}

/** Writes through etcd's JSON gateway over one keep-alive connection, and opens a new one after any error. */
export function startHttpWriter(url: string, options: WriterOptions = {}): Writer {
  const base64 = (text: string): string => Buffer.from(text).toString("base64");
  const path = /^unix:\/\/(.*)/.exec(url)?.[1];
  let client: Deno.HttpClient | undefined;
  let request: AbortController | undefined;
  const disconnect = (): void => {
    client?.close();
    client = undefined;
  };
  return new Writer({
    async put(key, value, timeoutMs) {
      const current = request = new AbortController();
      const timer = setTimeout(() => current.abort(new Error(`no answer in ${timeoutMs} ms`)), timeoutMs);
      try {
        client ??= path ? Deno.createHttpClient({ proxy: { transport: "unix", path } }) : httpClient(options.tls);
        const body = JSON.stringify({ key: base64(key), value: base64(value) });
        const response = await fetch(`${path ? "http://localhost" : url}/v3/kv/put`, {
          method: "POST",
          body,
          client,
          signal: current.signal,
        });
        const text = await response.text();
        if (!response.ok || !text.includes('"revision"')) throw new Error(`HTTP ${response.status}: ${text}`);
      } catch (error) {
        disconnect();
        throw error;
      } finally {
        clearTimeout(timer);
      }
    },
    close() {
      request?.abort();
      disconnect();
    },
  }, options);
}
