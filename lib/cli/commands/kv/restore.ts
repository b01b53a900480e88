import { QuorateError } from "../../../core/errors.ts";
import { plural } from "../../../core/text.ts";
import { escapeBytes, quoteKey } from "../../../kv/escape.ts";
import { restoreKeys, startingRevision } from "../../../kv/restore/restore.ts";
import { type Fate, isWrite, type Skip } from "../../../kv/restore/rule.ts";
import type { Verdict } from "../../../kv/restore/target.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { toggle } from "../../flags.ts";
import { sourceFlags } from "../snapshot/source-flags.ts";
import { encryptionConfigFlag, keyArgument, keyFlags, keyJson, loadKeyring } from "./shared.ts";
import { openKeySource, readsBackup, requireOneSource } from "./source.ts";

const MAX_WARNINGS = 20;

/** How a dry run lists a key. */
const LABELS: Record<Fate, string> = {
  create: "create",
  overwrite: "overwrite",
  same: "skip: same",
  differs: "skip: differs",
  changed: "skip: changed",
  leaseGone: "skip: lease gone",
  reserved: "skip: reserved",
};

/** Each follows "skipped 3 keys". */
const REASONS: Record<Skip, string> = {
  same: "with the same value now",
  differs: "with another value now; --overwrite replaces it",
  changed: "that changed while this ran",
  leaseGone: "whose lease is gone",
  reserved: "under /quorate/v1/ or named compact_rev_key",
};

export default defineCommand({
  summary: "put back keys that are missing now",
  description: "It reads them from --snapshot, --from, or the cluster's own history at --revision.",
  args: [{ name: "PREFIX", help: "what the keys start with", variadic: true }],
  flags: {
    ...keyFlags,
    overwrite: toggle("also put back the keys that have another value now"),
    encryptionConfig: {
      ...encryptionConfigFlag,
      help: "write nothing unless this EncryptionConfiguration opens it all",
    },
    dryRun: toggle("list each key with what would be done, and write nothing"),
    ...sourceFlags,
  },
  examples: [
    "quorate kv restore --key-prefix /registry configmaps/shop/ secrets/shop/ --from /var/backups/etcd --at 10m",
    "quorate kv restore /flags/ --revision 48210 --overwrite --dry-run",
  ],
  timeoutMs: TIMEOUTS.none,
  async run(context, { args, flags }) {
    const { out, log } = context;
    const { overwrite, dryRun } = flags;
    requireOneSource(flags);
    if (!readsBackup(flags) && flags.revision === undefined) {
      throw new QuorateError("usage", "say where the keys come from: --snapshot, --from or --revision");
    }
    const { keyspace } = keyArgument(args[0], flags);
    const prefixes = args.map((written) => keyArgument(written, flags).key);
    const keyring = await context.reading(loadKeyring(flags.encryptionConfig, keyspace));
    const cluster = await context.clusterToChange("kv restore");
    const beganAt = await startingRevision(cluster, prefixes[0]);
    await using source = await openKeySource(context, flags, prefixes[0]);

    const keys: object[] = [];
    let warnings = 0;
    const onBatch = async (verdicts: Verdict[]): Promise<void> => {
      for (const { kv, fate } of verdicts) {
        const name = keyspace.name(kv.key);
        if (dryRun && out.json) {
          keys.push({
            ...keyJson(name),
            action: isWrite(fate) ? fate : "skip",
            reason: isWrite(fate) ? undefined : fate,
          });
        } else if (dryRun) out.write(`${LABELS[fate].padEnd(16)}  ${escapeBytes(name)}\n`);
        else if (fate === "changed" && ++warnings <= MAX_WARNINGS) {
          log.warn(`${quoteKey(kv.key)} changed while this ran, and is left as it is`);
        }
      }
      await out.flush(context.signal);
    };
    const request = { source, prefixes, keyring, overwrite, beganAt, dryRun, onBatch };
    const result = await restoreKeys(cluster, request, context.reporting);
    const skips = (Object.entries(result.skippedBecause) as [Skip, number][]).filter(([, count]) => count > 0);
    out.result({ ...result, changed: result.restored > 0, dryRun, keys: dryRun ? keys : undefined }, [
      `${dryRun ? "would restore" : "restored"} ${plural(result.restored, "key")} from revision ${result.revision}`,
      ...skips.map(([why, count]) => `${dryRun ? "would skip" : "skipped"} ${plural(count, "key")} ${REASONS[why]}`),
    ]);
  },
});
