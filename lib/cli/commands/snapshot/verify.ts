import { type RehearsalOptions, rehearseSnapshot } from "../../../backup/restore/rehearse.ts";
import { requireFresh, verifyJournal } from "../../../backup/restore/verify-rules.ts";
import { parseLocation } from "../../../backup/store/location.ts";
import { isKind, QuorateError } from "../../../core/errors.ts";
import { printable } from "../../../core/text.ts";
import { formatDuration, formatSize } from "../../../core/units.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import type { Context } from "../../context.ts";
import { duration, text } from "../../flags.ts";
import { identityFlag, latestFlag, s3Flags, snapshotArgument, tempDir, tempDirFlag } from "./flags.ts";
import { checkBackupCa } from "./authority.ts";
import { chooseSnapshot, findOwnBackups, type LocationFlags, openLocation, snapshotJson, spanJson } from "./shared.ts";

export default defineCommand({
  summary: "read a whole backup as a restore does, and check all that is in it",
  description: "It needs no cluster. A damaged snapshot is exit 2, one that is too old 1, and a missing one 6. " +
    "--latest checks the journal's newest chain too, if that goes on from there. " +
    "On a managed node, the default is --latest with its own location.",
  args: [snapshotArgument],
  flags: {
    latest: latestFlag,
    from: text("LOCATION", "in place of SNAPSHOT: the newest chain of the journal there, and no other snapshot"),
    maxAge: duration("fail if the newest moment that it has is older than this", 1),
    ...identityFlag,
    ...tempDirFlag,
    ...s3Flags,
  },
  examples: [
    "quorate snapshot verify --latest /var/backups/etcd --max-age 13h",
    "quorate snapshot verify --from /var/backups/etcd --max-age 1m",
  ],
  timeoutMs: TIMEOUTS.none,
  async run(context, { args, flags: given }) {
    const own = (args[0] ?? given.latest ?? given.from) === undefined
      ? await findOwnBackups(context, given)
      : undefined;
    const flags = own ? { ...own.flags, latest: own.location } : given;
    const { from, latest, maxAge } = flags;
    if (from !== undefined && (args[0] ?? latest) !== undefined) {
      throw new QuorateError("usage", "give only one of SNAPSHOT, --latest and --from");
    }
    let tokenId: string | null = null;
    const options: RehearsalOptions = {
      ...context.reporting,
      clusterId: context.globals.clusterId ?? own?.flags.clusterId,
      identityFile: flags.identityFile,
      tempDir: tempDir(context, flags),
      inspect: async (past, what) => void ({ tokenId } = await checkBackupCa(past, what, own?.token)),
    };
    let absence = new QuorateError("not-found", `${printable(from ?? "")} holds no journal that can be restored`);
    using chosen = from !== undefined ? undefined : await chooseSnapshot(context, args[0], flags).catch((error) => {
      if (latest === undefined || !isKind(error, "not-found")) throw error;
      absence = error;
    }) ?? undefined;
    if (chosen?.doubt) context.log.warn(chosen.doubt);
    const snapshot = chosen && await rehearseSnapshot(chosen.store, chosen.name, options);
    const location = from ?? latest;
    const sinceMs = snapshot?.createdMs ?? 0;
    const span = location === undefined ? undefined : await verifyLocation(context, location, sinceMs, flags, options);
    if (!snapshot && !span) throw absence;

    const lines: string[] = [];
    const newest = span && span.toMs > (snapshot?.createdMs ?? 0)
      ? { what: `chain ${span.chain.id}`, ms: span.toMs }
      : { what: printable(snapshot!.place), ms: snapshot!.createdMs };
    if (maxAge !== undefined) requireFresh(newest, maxAge, Date.now());
    const alarms = snapshot?.contents?.alarms ?? null;
    for (const alarm of alarms ?? []) context.log.warn(`it holds a ${alarm} alarm, which a restore brings back`);
    const document = snapshot && snapshotJson(snapshot);
    if (snapshot) {
      const revision = document!.revision === null ? "" : `revision ${document!.revision}, `;
      lines.push(
        `${printable(snapshot.place)} is good: ${revision}${formatSize(snapshot.size)}, ${age(snapshot.createdMs)} old`,
      );
    }
    if (span) {
      lines.push(
        `chain ${span.chain.id} is good: revisions ${span.fromRevision} to ${span.toRevision}, until ${
          age(span.toMs)
        } ago`,
      );
    }
    if (tokenId) lines.push(`a reset from it needs the token with the ID ${tokenId}`);
    const opened = (!snapshot || snapshot.contents !== undefined) && span?.built !== false;
    if (!opened) {
      lines.push("only the hashes of the encrypted files were checked; with --identity-file, their content is too");
    }
    context.out.result(
      { ok: true, opened, ...document, alarms, tokenId, journal: span ? spanJson(span) : null },
      lines,
    );
  },
});

function age(ms: number): string {
  return formatDuration(Math.max(0, Date.now() - ms));
}

async function verifyLocation(
  context: Context,
  location: string,
  sinceMs: number,
  flags: LocationFlags & { from?: string },
  options: RehearsalOptions,
): ReturnType<typeof verifyJournal> {
  using store = await openLocation(context, parseLocation(location), flags);
  return await verifyJournal(store, sinceMs, { ...options, refusesDoubt: flags.from !== undefined });
}
