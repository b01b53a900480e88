import { QuorateError } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import { readInputText } from "../sys/files.ts";

/** The first document that is not empty. Errors give the line but not its text, which may be a secret. */
export async function readDocument(path: string, what: string): Promise<unknown> {
  const text = await readInputText(path, what);
  // In the bundle's pieces, a CommonJS package has only its default export.
  const { parseAllDocuments } = (await import("yaml")).default;
  (await import("../core/yaml-limits.ts")).requireModestYaml(text, `${what} ${quote(path)}`);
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
