import { drill } from "../../../backup/drill/drill.ts";
import { makeDrillFolder } from "../../../backup/drill/private-etcd.ts";
import { Past } from "../../../backup/past.ts";
import { QuorateError } from "../../../core/errors.ts";
import { plural } from "../../../core/text.ts";
import { formatDuration, formatTime } from "../../../core/units.ts";
import { findProgram } from "../../../node/process/program.ts";
import { readSecret } from "../../../sys/files.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { text } from "../../flags.ts";
import { checkBackupCa } from "./authority.ts";
import { latestFlag, s3Flags, snapshotArgument, tempDir, tempDirFlag } from "./flags.ts";
import { findOwnBackups } from "./shared.ts";
import { allowOldUsersFlag, momentFlags } from "./source-flags.ts";
import { chooseBackup } from "./source.ts";

export default defineCommand({
  summary: "restore a backup into a private etcd, compare it with the cluster, and remove it",
  description: "No client and no member can reach that etcd. It needs etcd and its restore tool, and no cluster. " +
    "On a managed node, the default is --from with its own location.",
  args: [snapshotArgument],
  flags: {
    latest: latestFlag,
    ...momentFlags,
    allowOldUsers: allowOldUsersFlag,
    etcd: text("PATH", "the etcd to run (default: a managed node's own, or etcd on PATH)"),
    etcdutl: text("PATH", "the restore tool (default: etcdutl on PATH or beside etcd, else etcdctl)"),
    ...tempDirFlag,
    ...s3Flags,
  },
  examples: ["quorate snapshot drill", "quorate snapshot drill --from s3://backups/etcd --token-file token"],
  timeoutMs: TIMEOUTS.none,
  async run(context, { args, flags: given }) {
    const { host: { env }, log, globals: { tokenFile } } = context;
    const named = (args[0] ?? given.latest ?? given.from) !== undefined;
    // A backup that is named needs no node, whose folder only root can read.
    const own = await findOwnBackups(context, given).catch((error) => named ? undefined : Promise.reject(error));
    if (!named && !own) throw new QuorateError("usage", "give SNAPSHOT, --latest LOCATION or --from LOCATION");
    const flags = own && !named ? { ...own.flags, from: own.location } : given;
    // The node's settings are its service's to write, so the program that they name runs as that user.
    const asNode = flags.etcd === undefined ? own : undefined;
    const program = asNode?.settings.program ?? await findProgram(flags.etcd ?? "etcd", "--etcd", env);
    const owner = await asNode?.node.owner();
    const givenToken = tokenFile === undefined
      ? undefined
      : await context.reading(readSecret(tokenFile, "the token file"));

    await using folder = await makeDrillFolder(tempDir(context, flags));
    const startedAt = performance.now();
    await using chosen = await chooseBackup(context, args[0], { ...flags, tempDir: folder.path, usesReserve: false });
    const { store, name, doubt, builtRecord, guessedLeases } = chosen;
    if (doubt) throw new QuorateError("refused", `--latest will not guess: ${doubt}`);
    const reading = {
      ...context.reporting,
      identityFile: flags.identityFile,
      clusterId: context.globals.clusterId,
      builtRecord,
    };
    const { snapshot, keys, servedAt, compared } = await drill(store, name, {
      ...reading,
      program,
      owner,
      folder: folder.path,
      etcdutl: flags.etcdutl,
      etcd: program,
      env,
      guessedLeases: Object.values(guessedLeases ?? {}).flat(),
      live: () => context.cluster().then(async (cluster) => (await cluster.open(), cluster)),
    });
    await using past = await Past.inSnapshot(store, name, { ...reading, tempDir: folder.path });
    const { ca, tokenId } = await checkBackupCa(
      past,
      builtRecord ? "this backup" : snapshot.place,
      givenToken ?? own?.token,
    );
    if (ca === "unchecked") {
      log.warn("it holds the sealed CA of managed nodes, and only --token-file can show that it opens");
    }

    const { revision } = snapshot.contents!;
    const seconds = Math.round(servedAt - startedAt) / 1000;
    context.out.result({
      keys,
      revision,
      time: new Date(snapshot.createdMs).toISOString(),
      seconds,
      compared: compared !== undefined,
      leasesCompared: compared?.leases ?? 0,
      usersCompared: compared?.users ?? false,
      ca,
      tokenId,
    }, [
      `restored ${plural(keys, "key")} at revision ${revision}, of ${formatTime(snapshot.createdMs)}, in ${
        formatDuration(1000 * seconds)
      }`,
      compared
        ? `the keys${compared.users ? ", the users and roles" : ""} and ${
          plural(compared.leases, "lease")
        } are those of the live cluster`
        : "they were not compared with the live cluster",
      ...ca === "opened" ? ["the token opens the CA"] : [],
    ]);
  },
});
