import { QuorateError } from "../../../core/errors.ts";
import { printable, splitList } from "../../../core/text.ts";
import { finishAbandonedReset, resetNode } from "../../../node/commands/reset/reset.ts";
import { readTokenFile } from "../../../node/settings/wanted.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { dryRunFlag, joined, text, toggle } from "../../flags.ts";
import { selfSignedFlag } from "../cert/signing-flags.ts";
import { tempDir, tempDirFlag } from "../snapshot/flags.ts";
import { allowOldUsersFlag, momentFlags } from "../snapshot/source-flags.ts";
import { chooseBackup } from "../snapshot/source.ts";
import { readSettingsInput, settingsFlags, wantedNodeOf } from "./settings.ts";
import { withNodesS3 } from "../snapshot/own.ts";

export default defineCommand({
  summary: "after lost quorum: make this node a new cluster of one, from its own data or a backup",
  description:
    "It refuses while a quorum answers, while a node that can be reached has newer data, and unless --lost " +
    'names every silent voter. The old data stays aside. It takes the settings of "quorate node up", for an empty machine.',
  flags: {
    lost: joined(text("NAMES", "the voters that do not answer, and that you know to be gone or stopped")),
    snapshot: text("SNAPSHOT", "start from this file or s3://bucket/key, and not from the node's data"),
    ...momentFlags,
    allowOldUsers: allowOldUsersFlag,
    oldTokenFile: text(
      "FILE",
      "the token that the backup needs, if the cluster has changed it; the CA that it opens is given up",
    ),
    selfSigned: selfSignedFlag,
    allowAuthOff: toggle('restore a backup that has authentication off, although "client enforce" has been run'),
    etcdutl: text("PATH", "the restore tool (default: etcdutl on PATH, else etcdctl)"),
    dryRun: dryRunFlag,
    ...tempDirFlag,
    ...settingsFlags,
  },
  examples: [
    "quorate node reset --lost cp2,cp3",
    "quorate node reset --lost cp1,cp2,cp3 --snapshot etcd.db --token-file token --peers 10.0.1.1,10.0.1.2,10.0.1.3",
  ],
  timeoutMs: TIMEOUTS.none,
  async run(context, invocation) {
    const { flags, flags: { dryRun } } = invocation;
    const { log, host: { env } } = context;
    const input = await readSettingsInput(context, invocation);
    const { store } = input;
    if (input.files.tokenFile === undefined && (await store.readSecrets()).token === undefined) {
      throw new QuorateError(
        "usage",
        "this machine has no node; to rebuild on it, give --snapshot and the cluster's --token-file",
      );
    }
    if (!dryRun) await finishAbandonedReset(store, log);
    const wanted = await wantedNodeOf(context, input, true);
    const { settings } = wanted;
    if (settings.role !== "etcd") {
      throw new QuorateError("refused", "only a node that runs etcd can be reset; give --role etcd");
    }
    const fromBackup = (flags.snapshot ?? flags.from ?? flags.at ?? flags.revision) !== undefined;
    await using backup = fromBackup
      ? await chooseBackup(context, flags.snapshot, await withNodesS3(context, store, wanted, flags))
      : undefined;
    const options = {
      ...flags,
      ...context.reporting,
      env,
      tempDir: tempDir(context, flags),
      usesReserve: true,
      oldToken: flags.oldTokenFile === undefined ? undefined : await context.reading(readTokenFile(flags.oldTokenFile)),
      signer: wanted.signer,
      etcd: settings.program,
      lost: splitList(flags.lost ?? ""),
    };
    const reset = await resetNode(store, wanted, { ...options, backup, builtRecord: backup?.builtRecord });
    const { changed, clusterId = null, succeeds, aside = null, serving } = reset;
    const state = dryRun && changed
      ? "would become a new cluster"
      : `is ${changed ? "now" : "already"} cluster ${clusterId}`;
    context.out.result({
      changed,
      dryRun,
      clusterId,
      succeeds,
      aside,
      serving,
      guessedLeases: backup?.guessedLeases ?? null,
    }, [
      printable(`${settings.name} ${state}, which succeeds ${succeeds}`),
      ...dryRun || serving ? [] : ['start it with "quorate node up"'],
    ]);
  },
});
