import { Buffer } from "node:buffer";
import type { RoomOptions } from "../../../backup/store/writable.ts";
import { QuorateError } from "../../../core/errors.ts";
import { plural, quote } from "../../../core/text.ts";
import { escapeBytes, quoteKey } from "../../../kv/escape.ts";
import { Keyspace } from "../../../kv/keyspace.ts";
import { serverRoot } from "../../../kv/restore/layout.ts";
import { LiveObjects } from "../../../kv/restore/live.ts";
import { type KeyRestoreResult, restoreKeys, startingRevision } from "../../../kv/restore/restore.ts";
import { type Fate, isWrite, type Skip } from "../../../kv/restore/rule.ts";
import { refuseTerminating } from "../../../kv/restore/selection.ts";
import type { Verdict } from "../../../kv/restore/target.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { parsed, toggle } from "../../flags.ts";
import { tempDir } from "../snapshot/flags.ts";
import { sourceFlags } from "../snapshot/source-flags.ts";
import { streamKeysJson } from "./json-stream.ts";
import { encryptionConfigFlag, keyArgument, keyFlags, keyJson, loadKeyring } from "./shared.ts";
import { openKeySource, readsBackup, requireOneSource } from "./source.ts";
import { SpillingSpool } from "./spool.ts";

const MAX_WARNINGS = 20;
/** A recovery is never refused for the sake of etcd's reserve. */
const ROOM: RoomOptions = { usesReserve: true };

type Outcome = KeyRestoreResult & { changed: boolean; dryRun: boolean };

/** How a dry run lists a key. */
const LABELS: Record<Fate, string> = {
  create: "create",
  overwrite: "overwrite",
  same: "skip: same",
  differs: "skip: differs",
  changed: "skip: changed",
  leaseGone: "skip: lease gone",
  reserved: "skip: reserved",
  ownerGone: "skip: owner gone",
  deleting: "skip: deleting",
  addressTaken: "skip: address",
};

/** Each follows "skipped 3 keys". */
const REASONS: Record<Skip, string> = {
  same: "with the same value now",
  differs: "with another value now; --overwrite replaces it",
  changed: "that changed while this ran",
  leaseGone: "whose lease is gone",
  reserved: "under /quorate/v1/ or named compact_rev_key",
  ownerGone: "whose owner is gone; restore the owner too",
  deleting: "whose deletion would go on",
  addressTaken: "whose cluster IP or node port another Service has now",
};

export default defineCommand({
  summary: "put back keys that are missing now",
  description: "It reads them from --snapshot, --from, or the cluster's own history at --revision. " +
    "Kubernetes objects come after their owners.",
  args: [{ name: "PREFIX", help: "what the keys start with", variadic: true, optional: true }],
  flags: {
    ...keyFlags,
    namespace: parsed("NAME", "in place of PREFIX: this Kubernetes namespace, and every object in it", parseNamespace),
    overwrite: toggle("also put back the keys that have another value now"),
    force: toggle("also write objects that Kubernetes may delete again, and Services whose address is taken"),
    encryptionConfig: {
      ...encryptionConfigFlag,
      help: "write nothing unless this EncryptionConfiguration opens it all",
    },
    dryRun: toggle("list each key with what would be done, and write nothing"),
    ...sourceFlags,
  },
  examples: [
    "quorate kv restore --namespace shop --from /var/backups/etcd --at 10m --encryption-config enc.yaml",
    "quorate kv restore --key-prefix /registry configmaps/shop/ secrets/shop/ --from /var/backups/etcd --at 10m",
    "quorate kv restore /flags/ --revision 48210 --overwrite --dry-run",
  ],
  timeoutMs: TIMEOUTS.none,
  async run(context, { args, flags }) {
    const { out, log } = context;
    const { namespace, overwrite, force, dryRun } = flags;
    requireOneSource(flags);
    if ((namespace === undefined) === (args.length === 0)) {
      throw new QuorateError("usage", "say which keys to restore: give either PREFIX or --namespace");
    }
    if (!readsBackup(flags) && flags.revision === undefined) {
      throw new QuorateError("usage", "say where the keys come from: --snapshot, --from or --revision");
    }
    const keyspace = new Keyspace(flags.keyPrefix);
    const prefixes = args.map((written) => keyArgument(written, flags).key);
    const root = serverRoot(keyspace.root.toString("latin1"), (prefixes[0] ?? keyspace.root).toString("latin1"));
    const [firstRead = Buffer.from(root, "latin1")] = prefixes;
    const keyring = await context.reading(loadKeyring(flags.encryptionConfig, keyspace));
    const cluster = await context.clusterToChange("kv restore");
    if (namespace !== undefined) await refuseTerminating(new LiveObjects(cluster, keyring), root, namespace);
    const beganAt = await startingRevision(cluster, firstRead);
    await using source = await openKeySource(context, { ...flags, ...ROOM }, firstRead);
    await using spool = new SpillingSpool(tempDir(context, flags), ROOM, context.signal);
    const select = namespace === undefined ? { prefixes } : { namespace };

    const restore = async (report: (verdicts: Verdict[], revision: number) => void): Promise<Outcome> => {
      const onBatch = (verdicts: Verdict[], revision: number): Promise<void> => {
        report(verdicts, revision);
        return out.flush(context.signal);
      };
      const request = { source, select, root, spool, keyring, overwrite, force, beganAt, dryRun, onBatch };
      const result = await restoreKeys(cluster, request, context.reporting);
      return { ...result, changed: result.restored > 0, dryRun };
    };
    if (dryRun && out.json) {
      const entry = ({ kv, fate }: Verdict): object => ({
        ...keyJson(keyspace.name(kv.key)),
        ...isWrite(fate) ? { action: fate } : { action: "skip", reason: fate },
      });
      return await streamKeysJson(out, async (print) => {
        const result = await restore((verdicts, revision) => print(revision, verdicts.map(entry)));
        return { ...result, revision: undefined };
      });
    }
    let warnings = 0;
    const result = await restore((verdicts) => {
      for (const { kv, fate } of verdicts) {
        if (dryRun) out.write(`${LABELS[fate].padEnd(16)}  ${escapeBytes(keyspace.name(kv.key))}\n`);
        else if (fate === "changed" && ++warnings <= MAX_WARNINGS) {
          log.warn(`${quoteKey(kv.key)} changed while this ran, and is left as it is`);
        }
      }
    });
    const skips = (Object.entries(result.skippedBecause) as [Skip, number][]).filter(([, count]) => count > 0);
    out.result(result, [
      `${dryRun ? "would restore" : "restored"} ${plural(result.restored, "key")} from revision ${result.revision}`,
      ...skips.map(([why, count]) => `${dryRun ? "would skip" : "skipped"} ${plural(count, "key")} ${REASONS[why]}`),
    ]);
  },
});

function parseNamespace(name: string): string {
  if (/^[a-z\d]([a-z\d-]{0,61}[a-z\d])?$/.test(name)) return name;
  throw new QuorateError("usage", `${quote(name)} is no namespace's name, which has 1 to 63 of a-z, 0-9 and inner "-"`);
}
