import { JOURNAL_FOLDER, lastWrittenMs, listChains, type Span, spansOf } from "../../../backup/journal/chain.ts";
import { CLOCK_SKEW_MS } from "../../../backup/journal/clock.ts";
import { chooseStretch } from "../../../backup/journal/moment.ts";
import { type RehearsalOptions, rehearseChain, rehearseSnapshot } from "../../../backup/restore/rehearse.ts";
import { lockLocation } from "../../../backup/store/folder-store.ts";
import { parseLocation } from "../../../backup/store/location.ts";
import { isKind, messageOf, QuorateError } from "../../../core/errors.ts";
import { printable } from "../../../core/text.ts";
import { formatDuration, formatSize } from "../../../core/units.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import type { Context } from "../../context.ts";
import { duration, text } from "../../flags.ts";
import { identityFlag, latestFlag, s3Flags, snapshotArgument, tempDir, tempDirFlag } from "./flags.ts";
import { nodeDirFlag } from "../node/shared.ts";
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
    ...nodeDirFlag,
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
    const token = async (): Promise<string | undefined> => (await own?.folder.readText("token"))?.trim();
    const options: RehearsalOptions = {
      ...context.reporting,
      clusterId: context.globals.clusterId ?? own?.flags.clusterId,
      identityFile: flags.identityFile,
      tempDir: tempDir(context, flags),
      inspect: async (past, what) => void await checkBackupCa(past, what, token),
    };
    let absence = new QuorateError("not-found", `${printable(from ?? "")} holds no journal that can be restored`);
    using chosen = from !== undefined ? undefined : await chooseSnapshot(context, args[0], flags).catch((error) => {
      if (latest === undefined || !isKind(error, "not-found")) throw error;
      absence = error;
    }) ?? undefined;
    if (chosen?.doubt) context.log.warn(chosen.doubt);
    const snapshot = chosen && await rehearseSnapshot(chosen.store, chosen.name, options);
    const location = from ?? latest;
    const sinceMs = (snapshot?.createdMs ?? 0) - CLOCK_SKEW_MS;
    const span = location === undefined ? undefined : await verifyJournal(context, location, sinceMs, flags, options);
    if (!snapshot && !span) throw absence;

    const lines: string[] = [];
    const newest = span && span.toMs > (snapshot?.createdMs ?? 0)
      ? { what: `chain ${span.chain.id}`, ms: span.toMs }
      : { what: printable(snapshot!.place), ms: snapshot!.createdMs };
    if (maxAge !== undefined) requireFresh(newest, maxAge);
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
    const opened = (!snapshot || snapshot.contents !== undefined) && span?.built !== false;
    if (!opened) {
      lines.push("only the hashes of the encrypted files were checked; with --identity-file, their content is too");
    }
    context.out.result({ ok: true, opened, ...document, alarms, journal: span ? spanJson(span) : null }, lines);
  },
});

function age(ms: number): string {
  return formatDuration(Math.max(0, Date.now() - ms));
}

function requireFresh({ what, ms }: { what: string; ms: number }, maxAgeMs: number): void {
  const createdAt = new Date(ms).toISOString();
  // Such a file stays the newest, and would keep the alert quiet long after the saves have stopped.
  if (ms > Date.now() + CLOCK_SKEW_MS) {
    throw new QuorateError(
      "failed",
      `${what} is good, but is dated ${createdAt}, so its age is unknown; check the clocks, or move it away`,
      { details: { problem: "future", createdAt } },
    );
  }
  if (Date.now() - ms <= maxAgeMs) return;
  throw new QuorateError(
    "failed",
    `${what} is good, but ${age(ms)} old, which is over --max-age; check that saves still run`,
    {
      details: { problem: "too-old", createdAt },
    },
  );
}

/** Nothing, if no chain reaches `sinceMs`. */
async function verifyJournal(
  context: Context,
  location: string,
  sinceMs: number,
  flags: LocationFlags & { from?: string },
  options: RehearsalOptions,
): Promise<Span & { built: boolean } | undefined> {
  using store = await openLocation(context, parseLocation(location), flags);
  using _lock = await lockLocation(store, "to read");
  using journal = await store.within(JOURNAL_FOLDER, false);
  const chains = (await listChains(journal)).filter((each) =>
    (options.clusterId ?? each.clusterId) === each.clusterId && spansOf(each).length > 0
  );
  const chain = chains.at(-1);
  const reaches = chain &&
    (spansOf(chain).some(({ toMs }) => toMs >= sinceMs) || lastWrittenMs(chain) >= sinceMs);
  if (!reaches) return undefined;
  const span = await rehearseChain(journal, chain, options);
  if (chains.some(({ clusterId }) => clusterId !== chain.clusterId)) {
    context.log.warn(
      `it holds earlier clusters too, so a restore of this moment needs --cluster-id ${chain.clusterId}`,
    );
  }
  // A restore will not take the newest moment of a wiped cluster. `--latest` only warns of its doubts.
  await Promise.try(() => chooseStretch(chains, [], { clusterId: chain.clusterId }, store.location))
    .catch((error) => flags.from === undefined ? context.log.warn(messageOf(error)) : Promise.reject(error));
  return span;
}
