import { QuorateError } from "./errors.ts";
import { quote } from "./text.ts";

const MS_PER_UNIT: Record<string, number> = { ms: 1, s: 1e3, m: 60e3, h: 3600e3, d: 86400e3 };
const MAX_DURATION_MS = 3650 * MS_PER_UNIT.d;

/** Reads `500ms`, `30s`, `1h30m`, `7d` or `0`. A bare number is refused, because its unit would be a guess. */
export function parseDurationMs(text: string): number {
  const trimmed = text.trim();
  if (trimmed === "0") return 0;
  if (trimmed.length > 64 || !/^(\d+(\.\d+)?(ms|s|m|h|d))+$/.test(trimmed)) {
    throw new QuorateError("usage", `${quote(text)} is not a duration; write it like 500ms, 30s, 5m or 1h30m`);
  }
  let totalMs = 0;
  for (const [, amount, unit] of trimmed.matchAll(/([\d.]+)(ms|s|m|h|d)/g)) totalMs += +amount * MS_PER_UNIT[unit];
  if (totalMs > MAX_DURATION_MS) throw new QuorateError("usage", `${quote(text)} is over the limit of 3650d`);
  // Rounding a tiny duration to 0 would turn it into "none".
  return totalMs === 0 ? 0 : Math.max(1, Math.round(totalMs));
}

export function formatDuration(ms: number): string {
  if (Math.round(ms) < 1000) return `${Math.round(ms)}ms`;
  if (ms < 59_950) return `${+(ms / 1000).toFixed(1)}s`;
  const seconds = Math.round(ms / 1000);
  const parts: [number, string][] = [
    [Math.floor(seconds / 86400), "d"],
    [Math.floor(seconds / 3600) % 24, "h"],
    [Math.floor(seconds / 60) % 60, "m"],
    [seconds % 60, "s"],
  ];
  const first = parts.findIndex(([amount]) => amount > 0);
  return parts.slice(first, first + 2).filter(([amount]) => amount > 0).map((part) => part.join("")).join("");
}

/** Reads `200MB` (powers of 1000), `2GiB` (powers of 1024) or a count of bytes. */
export function parseSizeBytes(text: string): number {
  const match = /^(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?$/i.exec(text.trim());
  const power = match?.[2] ? "kmgt".indexOf(match[2].toLowerCase()) + 1 : 0;
  const bytes = match ? Math.round(+match[1] * (match[3] ? 1024 : 1000) ** power) : NaN;
  if (!Number.isSafeInteger(bytes)) {
    throw new QuorateError("usage", `${quote(text)} is not a size; write it like 200MB or 2GiB`);
  }
  return bytes;
}

export function formatSize(bytes: number): string {
  const units = ["B", "kB", "MB", "GB", "TB"];
  let amount = bytes;
  let power = 0;
  for (; Math.abs(amount) >= 999.5 && power < units.length - 1; power++) amount /= 1000;
  return `${+amount.toFixed(Math.abs(amount) < 10 ? 1 : 0)} ${units[power]}`;
}

export function parseCount(text: string, min: number, max: number = Number.MAX_SAFE_INTEGER): number {
  const count = /^\d+$/.test(text.trim()) ? Number(text) : NaN;
  if (!(count >= min && count <= max)) {
    const range = max === Number.MAX_SAFE_INTEGER ? `of ${min} or more` : `from ${min} to ${max}`;
    throw new QuorateError("usage", `${quote(text)} is not a whole number ${range}`);
  }
  return count;
}

/** RFC 3339 in UTC, to the second. */
export function formatTime(ms: number): string {
  return new Date(ms).toISOString().replace(/\.\d+/, "");
}

/** Reads RFC 3339, or a duration before `nowMs`. A time with no zone is refused, because its zone would be a guess. */
export function parseTimeMs(text: string, nowMs: number): number {
  const trimmed = text.trim();
  if (/^[\d.]+[a-z]/.test(trimmed)) return nowMs - parseDurationMs(trimmed);
  const [, day, rest] =
    /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d))$/.exec(trimmed.toUpperCase()) ?? [];
  const ms = Date.parse(`${day}T${rest}`);
  // The parser takes 30 February for a day in March.
  if (day !== undefined && !Number.isNaN(ms) && new Date(day).toISOString().startsWith(day)) return ms;
  throw new QuorateError(
    "usage",
    `${quote(text)} is not a time; write it like 2026-01-01T03:00:00Z, or 10m for ten minutes ago`,
  );
}
