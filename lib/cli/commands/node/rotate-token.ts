import { QuorateError } from "../../../core/errors.ts";
import { tokenIdOf } from "../../../discovery/sources/node-token.ts";
import { rotateToken } from "../../../node/commands/token-rotate.ts";
import { readSigningCa } from "../../../node/pki/signing-ca.ts";
import { readTokenFile } from "../../../node/settings/wanted.ts";
import { defineCommand } from "../../command.ts";
import { dryRunFlag, toggle } from "../../flags.ts";
import { selfSignedFlag, signingFlags } from "../cert/signing-flags.ts";
import { existingStore, ROLLING_MS, twoVotersFlag } from "./shared.ts";

export default defineCommand({
  summary: "change the cluster's token to the one in --token-file, and its CA with it",
  description:
    "Run the same line on each node, in any order or at once. It waits for a node that is down, and a rerun " +
    "resumes. Keep the old token for as long as you keep backups that need it.",
  flags: {
    ...signingFlags,
    selfSigned: selfSignedFlag,
    noWait: toggle(
      "only give this node the token, as a script that takes the nodes one by one must on all but the last",
    ),
    allowOutage: twoVotersFlag,
    force: toggle("lock out the clients that were not issued again, and do not wait for nodes that have no etcd"),
    dryRun: dryRunFlag,
  },
  examples: ["quorate token rotate --token-file new-token"],
  timeoutMs: ROLLING_MS,
  async run(context, { flags, flags: { dryRun } }) {
    const { tokenFile } = context.globals;
    if (tokenFile === undefined) {
      throw new QuorateError("usage", 'give the new token as --token-file; "quorate token new" makes one');
    }
    const [token, signer] = await context.reading(Promise.all([readTokenFile(tokenFile), readSigningCa(flags)]));
    const { changed, finished } = await rotateToken(await existingStore(context), token, {
      ...flags,
      ...context.reporting,
      signer,
      env: context.host.env,
    });
    const tokenId = tokenIdOf(token);
    const state = finished
      ? "every node has"
      : !dryRun
      ? "this node has been given"
      : changed
      ? "would change to"
      : "the cluster has";
    context.out.result(
      { changed, dryRun, finished, tokenId },
      `${state} the token with the ID ${tokenId}${finished ? ", and takes no other" : ""}`,
    );
  },
});
