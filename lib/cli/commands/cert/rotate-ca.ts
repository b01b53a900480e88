import { startOnNode } from "../../../node/commands/clients/shared.ts";
import { readNodeTokens } from "../../../node/pki/access.ts";
import { rotateCa } from "../../../node/pki/rotation.ts";
import { readSigningCa } from "../../../node/pki/signing-ca.ts";
import { defineCommand } from "../../command.ts";
import { choice, dryRunFlag, toggle } from "../../flags.ts";
import { existingStore, ROLLING_MS, twoVotersFlag } from "../node/shared.ts";
import { selfSignedFlag, signingFlags } from "./signing-flags.ts";

export default defineCommand({
  summary: "give the whole cluster a new CA, one restart at a time",
  description:
    "Run it on one node. It waits for the clients that a timer renews, and stops before a phase that would " +
    'lock another out. A rerun resumes. For a leaked token, use "quorate token rotate".',
  flags: {
    ...signingFlags,
    selfSigned: selfSignedFlag,
    again: toggle("begin although the CA was changed less than a day ago"),
    allowOutage: twoVotersFlag,
    force: toggle("lock out the clients that were not issued again, and do not wait for nodes that have no etcd"),
    clientsReady: choice(
      ["reissue", "drop"],
      "in the move from certificates that somebody else signs: every client is ready for this phase",
    ),
    dryRun: dryRunFlag,
  },
  examples: ["quorate cert rotate-ca", "quorate cert rotate-ca --signing-cert etcd-ca.crt --signing-key etcd-ca.key"],
  timeoutMs: ROLLING_MS,
  async run(context, { flags }) {
    const { dryRun } = flags;
    const store = await existingStore(context);
    const signer = await context.reading(readSigningCa(flags));
    using started = await startOnNode(store, "way to tell the nodes of a new CA", { ...context.reporting, dryRun });
    const { operation, operation: { cluster } } = started;
    context.log.info(cluster.describe());
    const phases = await rotateCa(operation, await readNodeTokens(store), { ...flags, signer });
    const changed = phases.length > 0;
    const done = changed
      ? "every node has the new CA, and trusts no other"
      : signer
      ? "the cluster has that CA already"
      : "the CA was changed less than a day ago; --again changes it anew";
    context.out.result(
      { changed, dryRun, clusterId: cluster.id, phases },
      dryRun && changed ? `would begin the phase "${phases[0]}"` : done,
    );
  },
});
