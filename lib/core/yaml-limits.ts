// The YAML parser's cost grows faster than its input with nesting and with aliases, so those are counted first.
import { Lexer } from "yaml";
import { QuorateError } from "./errors.ts";

const MAX_TOKENS = 100_000;
const MAX_DEPTH = 64;
const MAX_ANCHORS_AND_ALIASES = 1000;

/** `what` names the file. */
export function requireModestYaml(text: string, what: string): void {
  const over = (limit: string): QuorateError => new QuorateError("usage", `${what} is over the limit of ${limit}`);
  let [tokens, brackets, dashes, references] = [0, 0, 0, 0];
  for (const token of new Lexer().lex(text)) {
    if (token === "[" || token === "{") brackets++;
    else if (token === "]" || token === "}") brackets = Math.max(0, brackets - 1);
    else if (token === "-" || token === "?") dashes++;
    else if (token === "\n") dashes = 0;
    else if (token[0] === "&" || token[0] === "*") references++;
    if (++tokens > MAX_TOKENS) throw over(`${MAX_TOKENS} words, marks and spaces`);
    if (brackets + dashes > MAX_DEPTH) throw over(`${MAX_DEPTH} levels of nesting`);
    if (references > MAX_ANCHORS_AND_ALIASES) throw over(`${MAX_ANCHORS_AND_ALIASES} anchors and aliases`);
  }
}
