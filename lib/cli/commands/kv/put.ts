import type { Buffer } from "node:buffer";
import { QuorateError, systemReason } from "../../../core/errors.ts";
import { formatSize } from "../../../core/units.ts";
import { describeEnvelope } from "../../../kv/encryption/envelope.ts";
import { quoteKey } from "../../../kv/escape.ts";
import { putValue } from "../../../kv/put.ts";
import { readInput, readWithin } from "../../../sys/files.ts";
import { abortable } from "../../../sys/time.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { text, toggle } from "../../flags.ts";
import type { Host } from "../../host.ts";
import { encryptionConfigFlag, ifRevisionFlag, keyArgument, keyFlags, keyJson, loadKeyring } from "./shared.ts";

// The most that etcd recommends for --max-request-bytes.
const MAX_VALUE_BYTES = 10 * 1024 * 1024;

export default defineCommand({
  summary: "write a value from stdin or a file",
  description: "The bytes are stored as they are, a final line feed included. The key keeps its lease.",
  args: [{ name: "KEY", help: "the key" }],
  flags: {
    file: text("FILE", "read the value from this file, not from stdin"),
    ...keyFlags,
    encryptionConfig: encryptionConfigFlag,
    ifRevision: ifRevisionFlag,
    force: toggle(
      "write plaintext over or among encrypted values, an empty value over another, what is no object over an " +
        "object, or over a value that the file cannot open",
    ),
    dryRun: toggle("check, and write nothing"),
  },
  examples: [
    "printf on | quorate kv put /flags/feature --if-revision 0",
    "quorate kv put --key-prefix /registry secrets/default/db --encryption-config enc.yaml --file db.bin",
  ],
  timeoutMs: TIMEOUTS.change,
  async run(context, { args, flags }) {
    const { file, ifRevision, force, dryRun } = flags;
    const { keyspace, key } = keyArgument(args[0], flags);
    const keyring = await context.reading(loadKeyring(flags.encryptionConfig, keyspace));
    const input = file === undefined || file === "-"
      ? readStdin(context.host.stdin)
      : readInput(file, "the value's file", MAX_VALUE_BYTES);
    const value = await abortable(input, context.signal);
    const cluster = await context.clusterToChange("kv put");
    const done = await putValue(cluster, { key, value, keyspace, keyring, ifRevision, force, dryRun });
    const hazard = done.provider === "identity" && keyring?.uncovered(key);
    if (hazard) context.log.warn(`the value ${dryRun ? "would be" : "is"} stored as plaintext: ${hazard}`);
    const how = done.keyName === undefined ? "" : ` with ${describeEnvelope(done)}`;
    const line = !done.changed
      ? `${quoteKey(key)} has that value already, since revision ${done.modRevision}`
      : dryRun
      ? `would write ${quoteKey(key)}${how}`
      : `wrote ${quoteKey(key)}${how} at revision ${done.modRevision}`;
    context.out.result({ ...keyJson(keyspace.name(key)), ...done, dryRun }, line);
  },
});

async function readStdin(stdin: Host["stdin"]): Promise<Buffer> {
  if (stdin.isTerminal()) throw new QuorateError("usage", "pipe the value in, or give --file");
  const value = await readWithin(stdin, MAX_VALUE_BYTES).catch((cause) => {
    throw new QuorateError("usage", `cannot read the value from stdin: ${systemReason(cause)}`, { cause });
  });
  if (value) return value;
  throw new QuorateError("usage", `the value is over the limit of ${formatSize(MAX_VALUE_BYTES)}`);
}
