import { QuorateError } from "../../../core/errors.ts";
import { printable } from "../../../core/text.ts";
import { readNodeStatus } from "../../../discovery/presets/node.ts";
import { findProgram } from "../../../node/child.ts";
import { connectAsNode } from "../../../node/state/local-node.ts";
import { etcdVersionOf } from "../../../node/member/etcd.ts";
import { askOwnNode, awaitAnswer, awaitServing, pendingRequest } from "../../../node/state/requests.ts";
import { isService } from "../../../node/service/systemd.ts";
import { requireVisibleToService } from "../../../node/service/unit.ts";
import { checkRestart } from "../../../node/upgrade/restart.ts";
import { defineCommand } from "../../command.ts";
import { dryRunFlag, duration, text, toggle, withDefault } from "../../flags.ts";
import { tempDir, tempDirFlag } from "../snapshot/flags.ts";
import { allowOutageFlag, existingFolder, nodeDirFlag } from "./shared.ts";

const ROLLING_MS = 1_800_000;

export default defineCommand({
  summary: "restart this node's etcd in its turn, or upgrade it",
  description:
    "It may run on all nodes at once, except under NOSPACE. For another program or version it makes the checks of " +
    '"doctor --upgrade-to" and saves a snapshot. A member that does not come back is put back on the old program, and ' +
    "the other nodes then stop.",
  flags: {
    ...nodeDirFlag,
    etcd: text("PATH", "the program to run from now on (default: the same path)"),
    giveUpAfter: withDefault(duration("how long the program gets to serve", 1000), "1m"),
    allowOutage: allowOutageFlag,
    force: toggle(
      "try a program that has failed on another node, or an older one that the cluster's version allows, " +
        "or upgrade while a voter is down",
    ),
    dryRun: dryRunFlag,
    ...tempDirFlag,
  },
  examples: ["quorate node restart", "quorate node restart --etcd /opt/etcd-3.7/etcd"],
  timeoutMs: ROLLING_MS,
  async run(context, { flags }) {
    const { dryRun, allowOutage, force } = flags;
    const folder = await existingFolder(context, flags);
    // Before the status, since the node may finish a killed command's request at any moment.
    const earlier = await pendingRequest(folder);
    const status = await folder.isLocked("node") ? await readNodeStatus(folder.path) : undefined;
    using cluster = await connectAsNode(folder, context.reporting);
    if (!status?.program || !status.etcdVersion || !cluster) {
      throw new QuorateError("refused", 'this node runs no etcd at the moment; see "quorate node status"');
    }
    const program = await findProgram(flags.etcd ?? status.program, "--etcd", context.host.env);
    if (await isService(folder)) requireVisibleToService(await Deno.realPath(program), "the program");
    const version = await etcdVersionOf(program, folder);
    const same = program === status.program && version === status.etcdVersion;
    const resumes = earlier?.program === program;
    const changed = resumes || !same || flags.etcd === undefined;
    const wish = {
      name: status.name,
      change: same ? undefined : { from: status.etcdVersion, to: version },
      allowOutage,
      force,
    };
    if (changed && !resumes) {
      await checkRestart(cluster, wish, { ...context.reporting, tempDir: tempDir(context, flags) });
    }
    if (!dryRun) {
      const request = { program, allowOutage, force, patienceMs: flags.giveUpAfter };
      const watching = { ...context.reporting, env: context.host.env };
      if (resumes) await awaitAnswer(folder, earlier.id, watching);
      else if (changed) await askOwnNode(folder, request, watching);
      const digest = await folder.savedDigest();
      await awaitServing(folder, { digest, sinceMs: 0 }, watching);
    }
    const state = !changed ? "already runs" : dryRun ? "would restart on" : "has restarted on";
    context.out.result(
      {
        changed,
        dryRun,
        clusterId: cluster.id,
        name: status.name,
        program,
        version,
        previousVersion: status.etcdVersion,
      },
      printable(`${status.name} ${state} etcd ${version}`),
    );
  },
});
