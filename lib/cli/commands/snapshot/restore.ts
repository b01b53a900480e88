import { resolve } from "node:path";
import { parseInitialCluster } from "../../../backup/restore/plan.ts";
import { restore } from "../../../backup/restore/restore.ts";
import { clusterResetSteps, formatSteps, stepsAfterRestore } from "../../../backup/restore/steps.ts";
import { separateWalDir } from "../../../backup/restore/wal-folder.ts";
import { verifySnapshot } from "../../../backup/verify.ts";
import { parsePeerUrls } from "../../../core/endpoint.ts";
import { messageOf, QuorateError } from "../../../core/errors.ts";
import { commandLine } from "../../../core/steps.ts";
import { isRancher } from "../../../discovery/access.ts";
import { advertisedHost, memberSetting } from "../../../discovery/presets/k3s.ts";
import { stackedFolders } from "../../../discovery/presets/kubeadm.ts";
import { findPresets, onlyPreset, type Preset } from "../../../discovery/presets/preset.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import type { Context } from "../../context.ts";
import { count, dryRunFlag, parsed, text, toggle } from "../../flags.ts";
import { latestFlag, s3Flags, snapshotArgument, tempDir, tempDirFlag } from "./flags.ts";
import { s3Words, snapshotJson } from "./shared.ts";
import { allowOldUsersFlag, momentFlags } from "./source-flags.ts";
import { chooseBackup } from "./source.ts";

export default defineCommand({
  summary: "make a member's data folder from a snapshot, and print the remaining steps",
  description: "It verifies first, runs etcd's own etcdutl, and never overwrites. " +
    "Under the k3s and RKE2 presets it verifies, and prints their own steps.",
  args: [snapshotArgument],
  flags: {
    latest: latestFlag,
    ...momentFlags,
    allowOldUsers: allowOldUsersFlag,
    dataDir: text("DIR", "etcd's data folder, which must be missing or empty (required, except under k3s and RKE2)"),
    walDir: text(
      "DIR",
      "etcd's --wal-dir, if it has one; also missing or empty (default: kubeadm's, for its data folder)",
    ),
    name: text("NAME", "the member that this node is (default: found by its address or host name)"),
    peerUrls: parsed("URLS", "its peer URLs (default: those that it had)", parsePeerUrls),
    initialCluster: parsed("NAME=URL,…", "all members (default: the snapshot's voters)", parseInitialCluster),
    initialClusterToken: text("TOKEN", "what the new IDs derive from (default: the snapshot's checksum)"),
    bumpRevision: count(
      "add this to the revision; 0 is none (default: 1000000000, or more where that could go back)",
      0,
      1e15,
    ),
    etcdutl: text("PATH", "the tool to run (default: etcdutl on PATH, else etcdctl)"),
    owner: text("USER", "who gets the data: USER or USER:GROUP (default: the folder's owner)"),
    skipHashCheck: toggle("take a copy of member/snap/db, which has no checksum and may be torn or behind"),
    dryRun: dryRunFlag,
    ...tempDirFlag,
    ...s3Flags,
  },
  examples: [
    "quorate snapshot restore --latest /var/backups/etcd --data-dir /var/lib/etcd",
    "quorate snapshot restore --from s3://backups/etcd --at 2026-01-01T03:00:00Z --data-dir /var/lib/etcd",
    "quorate snapshot restore etcd.db --data-dir /var/lib/etcd --name m1 --initial-cluster m1=https://10.0.0.1:2380",
  ],
  timeoutMs: TIMEOUTS.none,
  async run(context, { args, flags }) {
    const { dryRun } = flags;
    const installed = onlyPreset(await findPresets(context.globals, context.host.env));
    // A restore reads no certificates and asks no server: on that day they may all be gone.
    const preset = isRancher(installed) ? installed : undefined;
    if (preset && !preset.named) context.log.info(`using the ${preset.name} preset, detected in ${preset.dir}`);
    if (installed?.name === "node") context.log.warn('to restore managed nodes, run "quorate node reset" instead');
    if (!preset && flags.dataDir === undefined) throw new QuorateError("usage", "--data-dir DIR is required");
    if (preset && (flags.from ?? flags.identityFile) !== undefined) {
      throw new QuorateError(
        "usage",
        `${preset.name} needs a plain file; make one with "quorate snapshot build" or age, and name that`,
      );
    }
    await using chosen = await chooseBackup(context, args[0], flags);
    const { store, name, doubt, builtRecord } = chosen;
    if (doubt) throw new QuorateError("refused", `--latest will not guess: ${doubt}`);
    const reporting = { ...context.reporting, clusterId: context.globals.clusterId, builtRecord };

    if (preset) {
      const snapshot = await verifySnapshot(store, name, reporting);
      const host = await advertisedHost(preset.dir);
      const walDir = await memberSetting(preset.dir, "wal-dir");
      if (walDir) {
        context.log.warn(`etcd keeps its log in ${walDir}; move that away on every server once all are stopped`);
      }
      if (!host) {
        context.log.warn("the steps name this server by its host name, which the others must be able to resolve");
      }
      const steps = clusterResetSteps(preset, host ?? Deno.hostname(), snapshot, store);
      if (flags.dataDir) context.log.warn("--data-dir is not used; to restore a plain etcd here, give --preset none");
      const document = { changed: false, dryRun, preset: preset.name, snapshot: snapshotJson(snapshot), steps };
      const place = commandLine(snapshot.place);
      const verdict = `# ${place} is good. Nothing was changed: ${preset.name} restores it by itself.`;
      return context.out.result(document, [verdict, ...formatSteps(steps)]);
    }

    const dataDir = resolve(flags.dataDir!);
    const walDir = separateWalDir(
      flags.walDir ? resolve(flags.walDir) : await presetWalDir(context, installed, dataDir),
      dataDir,
    );
    const options = {
      ...flags,
      ...reporting,
      dataDir,
      walDir,
      tempDir: tempDir(context, flags),
      env: context.host.env,
      usesReserve: true,
      highestBackup: chosen.highestBackup,
    };
    const restored = await restore(store, name, options);
    const { snapshot, plan, bump } = restored;
    // Where k3s is installed, a command without the preset would restore nothing, and still exit 0.
    const presetWords = context.globals.preset === undefined ? [] : ["--preset", context.globals.preset];
    const keyWords = flags.identityFile ? ["--identity-file", resolve(flags.identityFile.path)] : [];
    const shared = [...s3Words(chosen.location, flags), ...keyWords, ...presetWords];
    const next = stepsAfterRestore(restored, options, shared, chosen.words);
    const done = !restored.changed ? "Already restored" : dryRun ? "Would restore" : "Restored";
    context.out.result({
      changed: restored.changed,
      dryRun,
      clusterId: plan.clusterId,
      dataDir,
      walDir: walDir ?? null,
      runningAt: restored.runningAt ?? null,
      name: plan.self.name,
      peerUrls: plan.self.peerUrls,
      initialCluster: plan.initialCluster,
      initialClusterToken: plan.token,
      bumpRevision: bump,
      tool: restored.tool.path,
      alarms: snapshot.contents!.alarms,
      guessedLeases: chosen.guessedLeases ?? null,
      snapshot: snapshotJson(snapshot),
      ...next,
    }, [
      `# ${done} revision ${snapshot.contents!.revision} into ${commandLine(dataDir)}, ` +
      `for the member ${commandLine(plan.self.name)}.`,
      `# The new cluster ID is ${plan.clusterId}. Every node must print the same.`,
      ...formatSteps(next.steps),
    ]);
  },
});

/** Only for etcd's own data folder: a copy elsewhere must leave the real log alone. */
async function presetWalDir(
  { log }: Context,
  preset: Preset | undefined,
  dataDir: string,
): Promise<string | undefined> {
  const stacked = preset && await stackedFolders(preset.dir).catch((error) => void log.warn(messageOf(error)));
  if (!stacked?.walDir) return undefined;
  const own = resolve(stacked.dataDir) === dataDir;
  log[own ? "info" : "warn"](
    `kubeadm's etcd keeps its log in ${stacked.walDir}${own ? "" : ", which is left as it is"}`,
  );
  return own ? stacked.walDir : undefined;
}
