import { QuorateError } from "../../../core/errors.ts";
import { plural } from "../../../core/text.ts";
import { deleteKey, deletePrefix } from "../../../kv/delete.ts";
import { quoteKey } from "../../../kv/escape.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { count, toggle } from "../../flags.ts";
import { ifRevisionFlag, keyArgument, keyFlags, keyJson } from "./shared.ts";

export default defineCommand({
  summary: "delete a key, or a counted set of keys",
  args: [{ name: "KEY", help: "the key; with --recursive, what the keys start with" }],
  flags: {
    ...keyFlags,
    ifRevision: ifRevisionFlag,
    recursive: toggle("delete every key that starts with KEY; needs --expect-count"),
    expectCount: count("delete nothing unless there are exactly this many; kv list --count tells"),
    force: toggle("delete compact_rev_key too, which can crash a running kube-apiserver"),
    dryRun: toggle("check, and delete nothing"),
  },
  examples: [
    "quorate kv delete --key-prefix /registry pods/default/stuck",
    "quorate kv delete /registry/events/ --recursive --expect-count 48210",
  ],
  timeoutMs: TIMEOUTS.change,
  async run(context, { args, flags }) {
    const { recursive, expectCount, ifRevision, dryRun } = flags;
    if (recursive !== (expectCount !== undefined)) {
      throw new QuorateError("usage", '--recursive and --expect-count N go together; "kv list --count" gives N');
    }
    if (recursive && ifRevision !== undefined) {
      throw new QuorateError("usage", "--if-revision is for one key, and does not go with --recursive");
    }
    const { keyspace, key } = keyArgument(args[0], flags);
    const cluster = await context.clusterToChange("kv delete");
    const deleted = expectCount === undefined
      ? await deleteKey(cluster, key, flags)
      : await deletePrefix(cluster, key, { ...flags, expectCount });
    const line = deleted === 0
      ? `nothing to delete: no key ${recursive ? "starts with" : "is"} ${quoteKey(key)}`
      : `${dryRun ? "would delete" : "deleted"} ${plural(deleted, "key")}`;
    context.out.result({ ...keyJson(keyspace.name(key)), deleted, changed: deleted > 0, dryRun }, line);
  },
});
