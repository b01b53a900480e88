import { dirname, resolve } from "node:path";
import { buildSnapshot } from "../../../backup/restore/build.ts";
import { requireReplaceable } from "../../../backup/save/export.ts";
import { Scratch, sweepScratch } from "../../../backup/store/scratch.ts";
import { printable } from "../../../core/text.ts";
import { formatSize } from "../../../core/units.ts";
import { statIfExists } from "../../../sys/files.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { dryRunFlag, required, text } from "../../flags.ts";
import { s3Flags, tempDirFlag } from "./flags.ts";
import { allowOldUsersFlag, momentFlags } from "./source-flags.ts";
import { openPast } from "./source.ts";

export default defineCommand({
  summary: "write an ordinary snapshot of any moment that a journal has",
  description:
    "It needs no cluster and no etcd. The file has the keys with their revisions, versions and leases, and no history.",
  flags: {
    ...momentFlags,
    from: required(momentFlags.from),
    allowOldUsers: allowOldUsersFlag,
    output: required(text("FILE", "where the snapshot goes; it is not encrypted")),
    dryRun: dryRunFlag,
    ...tempDirFlag,
    ...s3Flags,
  },
  examples: ["quorate snapshot build --from /var/backups/etcd --at 10m --output etcd.db"],
  timeoutMs: TIMEOUTS.none,
  async run(context, { flags, flags: { dryRun } }) {
    const place = resolve(flags.output);
    await requireReplaceable(place);
    await using built = dryRun ? undefined : await Scratch.create(dirname(place), "build", true, { usesReserve: true });
    if (built) await sweepScratch(built.folder, "build");
    await using past = (await openPast(context, { ...flags, forRestore: true }))!;
    const { sha256 = null, guessedLeases = null } = built ? await buildSnapshot(past, built) : {};
    if (await statIfExists(place)) context.log.warn(`the snapshot at ${place} ${dryRun ? "would be" : "is"} replaced`);
    await built?.moveTo(place);
    const { revision, timeMs, replay, base: { snapshot: { record } } } = past;
    context.log.info(
      built ? `built revision ${revision}: ${formatSize(built.size)}` : `would build revision ${revision}`,
    );
    context.out.result({
      changed: true,
      dryRun,
      place,
      revision,
      time: new Date(timeMs).toISOString(),
      clusterId: record?.clusterId ?? null,
      chain: replay?.chain.id ?? null,
      size: built?.size ?? null,
      sha256,
      guessedLeases,
    }, printable(place));
  },
});
