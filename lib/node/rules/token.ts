// Which token a node is to have.
import { QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";

export interface TokenFacts {
  /** From `--token-file`. */
  given?: string;
  saved?: string;
  savedPath: string;
  /** Whether the given one opens the node's CA. Absent if it has none. */
  givenOpensCa?: boolean;
  /** It has data, or a CA of a cluster that it has not left. */
  inCluster: boolean;
  /** Other nodes need the same token. */
  shared: boolean;
}

/**
 * - make: a lone node gets a new one.
 * - keep, take: the saved one, or the given one.
 * - switch: the given one, which is another cluster's. Only an operator's own token ever costs a node its CA.
 */
export function chooseToken(facts: TokenFacts): "make" | "keep" | "take" | "switch" {
  const { given, saved, givenOpensCa, inCluster } = facts;
  const path = quote(facts.savedPath);
  if (saved !== undefined && (given ?? saved) === saved) return "keep";
  if (givenOpensCa) return "take";
  if (inCluster && saved !== undefined) {
    const remedy = 'to join another cluster, run "quorate node leave" first';
    throw new QuorateError("refused", `this node's cluster has another token, which is in ${path}; ${remedy}`);
  }
  if (inCluster && (given === undefined || givenOpensCa === false)) {
    throw new QuorateError("refused", `${path} is missing; give this cluster's own with --token-file`);
  }
  if (given !== undefined) return givenOpensCa === false ? "switch" : "take";
  if (!facts.shared && saved === undefined) return "make";
  throw new QuorateError("usage", 'the nodes need one token: make it with "quorate token new", and give --token-file');
}
