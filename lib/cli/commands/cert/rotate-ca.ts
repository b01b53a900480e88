import { refuseKine } from "../../../cluster/view.ts";
import { Operation } from "../../../coordination/operation.ts";
import { QuorateError } from "../../../core/errors.ts";
import { connectAsNode, readNodeToken } from "../../../node/pki/access.ts";
import { rotateCa } from "../../../node/pki/rotation.ts";
import { defineCommand } from "../../command.ts";
import { choice, dryRunFlag, toggle } from "../../flags.ts";
import { existingStore } from "../node/shared.ts";

const ROTATION_MS = 1_800_000;

export default defineCommand({
  summary: "give the whole cluster a new CA, one restart at a time",
  description: "Run it on one node. It stops, and lists the clients, before a phase that would lock one out. A rerun " +
    "resumes. It is no cure for a leaked token, which opens the new CA too.",
  flags: {
    again: toggle("begin although the CA was changed less than a day ago"),
    allowOutage: toggle("accept that a cluster of two voters stops while one of them restarts"),
    force: toggle("lock out the clients that were not issued again, and do not wait for nodes that have no etcd"),
    clientsReady: choice(
      ["reissue", "drop"],
      "in the move from certificates that somebody else signs: every client is ready for this phase",
    ),
    dryRun: dryRunFlag,
  },
  examples: ["quorate cert rotate-ca"],
  timeoutMs: ROTATION_MS,
  async run(context, { flags }) {
    const { dryRun } = flags;
    const store = await existingStore(context);
    using cluster = await connectAsNode(store, context.reporting);
    if (!cluster) throw new QuorateError("unavailable", 'this node has no cluster yet; see "quorate node status"');
    refuseKine(await cluster.open(), "way to tell the nodes of a new CA");
    context.log.info(cluster.describe());
    const phases = await rotateCa(
      new Operation(cluster, context.reporting, dryRun),
      await readNodeToken(store),
      flags,
    );
    const changed = phases.length > 0;
    const done = changed
      ? "every node has the new CA, and trusts no other"
      : "the CA was changed less than a day ago; --again changes it anew";
    context.out.result(
      { changed, dryRun, clusterId: cluster.id, phases },
      dryRun && changed ? `would begin the phase "${phases[0]}"` : done,
    );
  },
});
