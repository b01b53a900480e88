// Looking into parsed JSON or YAML, whose shape is never taken on trust.

import { orUndefined } from "./errors.ts";

export function valueAt(value: unknown, ...path: string[]): unknown {
  return path.reduce<unknown>(
    (parent, key) =>
      typeof parent === "object" && parent !== null && Object.hasOwn(parent, key)
        ? (parent as Record<string, unknown>)[key]
        : undefined,
    value,
  );
}

/** Empty text counts as absent, as it does in Go. */
export function textAt(value: unknown, ...path: string[]): string | undefined {
  const found = valueAt(value, ...path);
  return (typeof found === "string" || typeof found === "number") && String(found).trim() || undefined;
}

export function listAt(value: unknown, ...path: string[]): unknown[] {
  const found = valueAt(value, ...path);
  return Array.isArray(found) ? found : [];
}

export function tryParseJson(text: string): unknown {
  return orUndefined(() => JSON.parse(text));
}
