import { QuorateError } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import { readInputText } from "../sys/files.ts";

/** For a file of our own: 010 and 1.10 stay as they are written, and a key may come only once. */
const AS_TEXT = { schema: "failsafe", uniqueKeys: true };

/** The first document that is not empty. Errors give the line but not its text, which may be a secret. */
export async function readDocument(path: string, what: string, { asText = false } = {}): Promise<unknown> {
  const text = await readInputText(path, what);
  // In the bundle's pieces, a CommonJS package has only its default export.
  const { parseAllDocuments } = (await import("yaml")).default;
  (await import("../core/yaml-limits.ts")).requireModestYaml(text, `${what} ${quote(path)}`);
  let line: number | undefined;
  try {
    for (
      const document of parseAllDocuments(text, {
        ...asText ? AS_TEXT : { uniqueKeys: false },
        merge: true,
        logLevel: "silent",
      })
    ) {
      if (document.errors.length > 0) {
        line = document.errors[0].linePos?.[0].line;
        throw document.errors[0];
      }
      const value: unknown = document.toJS();
      if (value !== null && value !== "") return value;
    }
  } catch {
    const where = line === undefined ? "" : `; look at line ${line}`;
    throw new QuorateError("usage", `${what} ${quote(path)} is not valid YAML or JSON${where}`);
  }
  throw new QuorateError("usage", `${what} ${quote(path)} is empty`);
}
