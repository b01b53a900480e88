import { Buffer } from "node:buffer";
import { QuorateError } from "../../../core/errors.ts";
import type { Grouping } from "../../../core/prefix.ts";
import { etcdSaid } from "../../../etcd/errors.ts";
import { escapeBytes } from "../../../kv/escape.ts";
import { Keyspace } from "../../../kv/keyspace.ts";
import { terminalSize } from "../../../sys/screen.ts";
import type { Argument } from "../../command.ts";
import { count, type Values, withDefault } from "../../flags.ts";
import type { Output } from "../../output.ts";
import { keyFlags, keyJson, nameArgument } from "../kv/shared.ts";

export const prefixArgument: Argument = {
  name: "PREFIX",
  help: "what the keys start with (default: anything)",
  optional: true,
};

export const groupingFlags = {
  depth: count(
    "group by this many folders below PREFIX (default: two from the root, three for a custom resource, and at least one below PREFIX)",
    1,
    100,
  ),
  top: withDefault(count("report this many prefixes, and as many keys", 1, 1000), "10"),
  escaped: keyFlags.escaped,
};

export function groupingOf([prefix = ""]: string[], flags: Values<typeof groupingFlags>): Grouping {
  return { base: new Keyspace().prefix(nameArgument(prefix, flags)).toString("latin1"), depth: flags.depth };
}

/** etcd refuses a whole range for one key in it that the user may not read. */
export function explainDenial(error: unknown): never {
  if (!etcdSaid(error, "permission denied")) throw error;
  const remedy = "give a PREFIX that its role may read, or use another user";
  throw new QuorateError("denied", `this user may not read all of these keys; ${remedy}`, { cause: error });
}

/** A key or prefix, which the tallies hold with a character for each byte, as `kv list` prints it. */
export function shownName(name: string): string {
  return escapeBytes(Buffer.from(name, "latin1"));
}

/** The same as JSON: text, or else base64. */
export function nameFields(field: "key" | "prefix", name: string): Record<string, string> {
  const { key, keyEncoding } = keyJson(Buffer.from(name, "latin1"));
  return { [field]: key, [`${field}Encoding`]: keyEncoding };
}

/** A pipe gets every name in full. */
export function reportWidth(out: Output): number {
  return out.isTerminal ? Math.max(80, terminalSize().columns) : Infinity;
}
