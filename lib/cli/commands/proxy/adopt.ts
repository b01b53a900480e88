import { QuorateError } from "../../../core/errors.ts";
import { parseId } from "../../../core/member.ts";
import { printable } from "../../../core/text.ts";
import { adopt } from "../../../proxy/identity/adopt.ts";
import { defaultStateDir, StateFolder } from "../../../proxy/identity/state-folder.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { alsoFromEnv, text, toggle } from "../../flags.ts";

export const stateDirFlag = text(
  "DIR",
  "where the proxy keeps the last known members (default: $STATE_DIRECTORY, else /var/lib/quorate for root, else ~/.local/state/quorate)",
);

export default defineCommand({
  summary: "let this node's proxy serve another cluster: the step after a restore",
  description:
    "The proxy may be running or not. It does not check that the cluster exists; adopting the old ID undoes it.",
  args: [{ name: "CLUSTER_ID", help: "the ID in hex, as the proxy's log and snapshot restore print it" }],
  flags: { ...alsoFromEnv({ stateDir: stateDirFlag }), dryRun: toggle("say what would change, and change nothing") },
  examples: ["quorate adopt cdf818194e3a8c32"],
  timeoutMs: TIMEOUTS.look,
  async run({ host, log, out, signal }, { args, flags: { stateDir, dryRun } }) {
    const clusterId = parseId(args[0]);
    const path = stateDir ?? defaultStateDir(host.env, Deno.uid());
    if (path === undefined) {
      throw new QuorateError("usage", "there is no default state folder; give the proxy's --state-dir");
    }
    const { changed, previous, running } = await adopt(new StateFolder(path, log), clusterId, { dryRun, signal });
    if (previous === undefined && !running) log.warn("no proxy has used this folder yet; check --state-dir", { path });
    const when = !changed ? "already serves" : dryRun ? "would serve" : running ? "now serves" : "will serve";
    out.result(
      { changed, dryRun, clusterId, previousClusterId: previous ?? null, running, stateDir: path },
      `the proxy with the state folder ${printable(path)} ${when} cluster ${clusterId}`,
    );
  },
});
