import { printable, printableJson } from "../core/text.ts";
import { abortable, scope } from "./time.ts";

export const LOG_LEVELS = ["debug", "info", "warn", "error"] as const;
export type LogLevel = typeof LOG_LEVELS[number];
export type LogFields = Record<string, string | number | boolean | undefined>;
export type Logger = Record<LogLevel, (message: string, fields?: LogFields) => void>;

export type OnceLogger = Logger & { forget(): void };

export interface LogOptions {
  level: LogLevel;
  format: "text" | "json";
  /** Text lines start with the time. For commands that keep running. */
  timestamps: boolean;
  write: (line: string, level: LogLevel) => void;
}

export function createLogger(options: LogOptions): Logger {
  const lowest = LOG_LEVELS.indexOf(options.level);
  return loggerOf((level, message, fields) => {
    if (LOG_LEVELS.indexOf(level) < lowest) return;
    const time = new Date().toISOString();
    if (options.format === "json") {
      return options.write(`${printableJson({ time, level, message, ...fields })}\n`, level);
    }
    const pairs = Object.entries(fields).filter(([, value]) => value !== undefined).map(([name, value]) =>
      ` ${name}=${/^[\w@%+:,./[\]-]+$/.test(String(value)) ? value : printableJson(value)}`
    );
    const prefix = options.timestamps ? `${time} ${level.padEnd(5)} ` : level === "info" ? "" : `${LABELS[level]}: `;
    options.write(`${prefix}${printable(message)}${pairs.join("")}\n`, level);
  });
}

const LABELS = { debug: "debug", warn: "warning", error: "error" } as const;

export function loggerOf(emit: (level: LogLevel, message: string, fields: LogFields) => void): Logger {
  const at = (level: LogLevel) => (message: string, fields: LogFields = {}): void => emit(level, message, fields);
  return { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
}

export const silentLogger: Logger = loggerOf(() => {});

const MAX_MESSAGES = 256;

/**
 * Bounds the log in an outage: each distinct message gets `burst` lines, then one per `everyMs`.
 * The next line that passes counts those that did not.
 */
export function rateLimited(log: Logger, burst: number, everyMs: number, now: () => number = Date.now): Logger {
  const buckets = new Map<string, { tokens: number; at: number; suppressed: number }>();
  return loggerOf((level, message, fields) => {
    if (level === "debug") return log.debug(message, fields);
    const key = buckets.has(message) || buckets.size < MAX_MESSAGES ? message : "";
    const bucket = buckets.get(key) ?? { tokens: burst, at: now(), suppressed: 0 };
    buckets.set(key, bucket);
    bucket.tokens = Math.min(burst, bucket.tokens + Math.max(0, now() - bucket.at) / everyMs);
    bucket.at = now();
    if (bucket.tokens < 1) return void bucket.suppressed++;
    bucket.tokens--;
    log[level](message, bucket.suppressed > 0 ? { ...fields, suppressed: bucket.suppressed } : fields);
    bucket.suppressed = 0;
  });
}

/** Drops a line that it has passed on before, until it is told to forget. */
export function sayingOnce(log: Logger): OnceLogger {
  const said = new Set<string>();
  const once = loggerOf((level, message, fields) => {
    const line = JSON.stringify([message, fields]);
    if (!said.has(line)) log[level](message, fields);
    if (said.size >= MAX_MESSAGES) said.clear();
    said.add(line);
  });
  return { ...once, forget: () => said.clear() };
}

const MAX_WAITING_LINES = 2000;

/** Writes log lines in the background, so that a reader that has stalled cannot stall us. Past a bound it drops them. */
export class LogQueue {
  #waiting: string[] = [];
  #dropped = 0;
  #writing?: Promise<void>;

  constructor(readonly write: (bytes: Uint8Array) => Promise<void>, readonly onDropped: (lines: number) => void) {}

  add(line: string): void {
    if (this.#waiting.length >= MAX_WAITING_LINES) return void this.#dropped++;
    this.#waiting.push(line);
    this.#writing ??= this.#drain();
  }

  async flush(timeoutMs: number): Promise<void> {
    using wait = scope(undefined, timeoutMs);
    await abortable(this.#writing ?? Promise.resolve(), wait.signal).catch(() => {});
  }

  async #drain(): Promise<void> {
    while (this.#waiting.length > 0) {
      await this.write(new TextEncoder().encode(this.#waiting.splice(0).join(""))).catch(() => {});
      const dropped = this.#dropped;
      if (dropped === 0 || this.#waiting.length >= MAX_WAITING_LINES) continue;
      this.#dropped = 0;
      this.onDropped(dropped);
    }
    this.#writing = undefined;
  }
}

/** One line of progress. It shows only on a terminal, so features may call it freely. */
export interface Progress {
  /** `fraction`, from 0 to 1, adds a bar. */
  show(text: string, fraction?: number): void;
  clear(): void;
}

export const noProgress: Progress = { show: () => {}, clear: () => {} };

/** What long work needs: when to stop, and where to say how it goes. */
export interface Reporting {
  signal: AbortSignal;
  log: Logger;
  progress: Progress;
}
