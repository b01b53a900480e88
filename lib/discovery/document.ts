// Reading other programs' YAML and JSON, whose shape is never taken on trust.
import { QuorateError } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import { readInputText } from "../sys/files.ts";

/** The first document that is not empty. Errors give the line but not its text, which may be a secret. */
export async function readDocument(path: string, what: string): Promise<unknown> {
  const text = await readInputText(path, what);
  const { parseAllDocuments } = await import("yaml");
  let line: number | undefined;
  try {
    for (const document of parseAllDocuments(text, { merge: true, uniqueKeys: false, logLevel: "silent" })) {
      if (document.errors.length > 0) {
        line = document.errors[0].linePos?.[0].line;
        throw document.errors[0];
      }
      const value: unknown = document.toJS();
      if (value !== null) return value;
    }
  } catch {
    const where = line === undefined ? "" : `; look at line ${line}`;
    throw new QuorateError("usage", `${what} ${quote(path)} is not valid YAML or JSON${where}`);
  }
  throw new QuorateError("usage", `${what} ${quote(path)} is empty`);
}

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
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
