import { printable, printableJson } from "../core/text.ts";

export const LOG_LEVELS = ["debug", "info", "warn", "error"] as const;
export type LogLevel = typeof LOG_LEVELS[number];
export type LogFields = Record<string, string | number | boolean | undefined>;
export type Logger = Record<LogLevel, (message: string, fields?: LogFields) => void>;

export interface LogOptions {
  level: LogLevel;
  format: "text" | "json";
  /** Text lines start with the time. For commands that keep running. */
  timestamps: boolean;
  write: (line: string) => void;
}

export function createLogger(options: LogOptions): Logger {
  const lowest = LOG_LEVELS.indexOf(options.level);
  return loggerOf((level, message, fields) => {
    if (LOG_LEVELS.indexOf(level) < lowest) return;
    const time = new Date().toISOString();
    if (options.format === "json") return options.write(`${printableJson({ time, level, message, ...fields })}\n`);
    const pairs = Object.entries(fields).filter(([, value]) => value !== undefined).map(([name, value]) =>
      ` ${name}=${/^[\w@%+:,./[\]-]+$/.test(String(value)) ? value : printableJson(value)}`
    );
    const prefix = options.timestamps ? `${time} ${level.padEnd(5)} ` : level === "info" ? "" : `${LABELS[level]}: `;
    options.write(`${prefix}${printable(message)}${pairs.join("")}\n`);
  });
}

const LABELS = { debug: "debug", warn: "warning", error: "error" } as const;

export function loggerOf(emit: (level: LogLevel, message: string, fields: LogFields) => void): Logger {
  const at = (level: LogLevel) => (message: string, fields: LogFields = {}): void => emit(level, message, fields);
  return { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
}

export const silentLogger: Logger = loggerOf(() => {});

/**
 * Bounds the log in an outage: each distinct message gets `burst` lines, then one per `everyMs`.
 * The next line that passes counts those that did not.
 */
export function rateLimited(log: Logger, burst: number, everyMs: number, now: () => number = Date.now): Logger {
  const MAX_MESSAGES = 256;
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
