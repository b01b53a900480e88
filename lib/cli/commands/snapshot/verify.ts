import { CLOCK_SKEW_MS } from "../../../backup/latest.ts";
import { verifySnapshot } from "../../../backup/verify.ts";
import { QuorateError } from "../../../core/errors.ts";
import { printable } from "../../../core/text.ts";
import { formatDuration, formatSize } from "../../../core/units.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { duration } from "../../flags.ts";
import { latestFlag, s3Flags, snapshotArgument } from "./flags.ts";
import { chooseSnapshot, snapshotJson } from "./shared.ts";

export default defineCommand({
  summary: "read a whole snapshot, and check it against etcd's SHA-256",
  description: "It needs no cluster. A damaged snapshot is exit 2, one that is too old 1, and a missing one 6.",
  args: [snapshotArgument],
  flags: { latest: latestFlag, maxAge: duration("fail if it is older than this", 1), ...s3Flags },
  examples: ["quorate snapshot verify --latest /var/backups/etcd --max-age 13h"],
  timeoutMs: TIMEOUTS.none,
  async run(context, { args, flags }) {
    using chosen = await chooseSnapshot(context, args[0], flags);
    if (chosen.doubt) context.log.warn(chosen.doubt);
    const { clusterId } = context.globals;
    const snapshot = await verifySnapshot(chosen.store, chosen.name, { ...context.reporting, clusterId });
    const place = printable(snapshot.place);
    const ageMs = Math.max(0, Date.now() - snapshot.createdMs);
    const alarms = snapshot.contents?.alarms ?? null;
    const document = snapshotJson(snapshot);
    // Such a file stays the newest, and would keep the alert quiet long after the saves have stopped.
    if (flags.maxAge !== undefined && snapshot.createdMs > Date.now() + CLOCK_SKEW_MS) {
      throw new QuorateError(
        "failed",
        `${place} is good, but is dated ${document.createdAt}, so its age is unknown; check the clocks, or move it away`,
        { details: { problem: "future", createdAt: document.createdAt } },
      );
    }
    if (ageMs > (flags.maxAge ?? Infinity)) {
      throw new QuorateError(
        "failed",
        `${place} is good, but ${formatDuration(ageMs)} old, which is over --max-age; check that saves still run`,
        { details: { problem: "too-old", createdAt: document.createdAt } },
      );
    }
    for (const alarm of alarms ?? []) context.log.warn(`it holds a ${alarm} alarm, which a restore brings back`);
    const revision = document.revision === null ? "" : `revision ${document.revision}, `;
    context.out.result(
      { ok: true, ...document, alarms },
      `${place} is good: ${revision}${formatSize(snapshot.size)}, ${formatDuration(ageMs)} old`,
    );
  },
});
