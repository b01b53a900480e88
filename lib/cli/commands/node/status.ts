import { printable } from "../../../core/text.ts";
import { formatTime } from "../../../core/units.ts";
import { readNodeStatus } from "../../../discovery/presets/node.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { existingFolder, nodeDirFlag } from "./shared.ts";

export default defineCommand({
  summary: "say what this node is doing, and show its saved settings",
  description: "It asks no server. It exits 0 while the node serves, and 4 otherwise.",
  flags: nodeDirFlag,
  examples: ["quorate node status"],
  timeoutMs: TIMEOUTS.look,
  async run(context, { flags }) {
    const folder = await existingFolder(context, flags);
    const [status, running, settings] = await Promise.all([
      readNodeStatus(folder.path),
      folder.isLocked("node"),
      folder.savedFlags(),
    ]);
    const gone = await folder.ordered("left") ? "it has left its cluster" : "it is not running";
    const { state, why } = status && (running || status.state === "failed") ? status : { state: "stopped", why: gone };
    const { name = null, clusterId = null, etcdVersion = null, atMs } = status ?? {};
    const since = atMs === undefined ? null : formatTime(atMs);
    context.out.result(
      { state, why, since, running, pid: running ? status?.pid ?? null : null, name, clusterId, etcdVersion, settings },
      [`${state}: ${why}`, ...settings!.map((word) => `  ${word}`)].map(printable),
    );
    return state === "serving" ? undefined : "unavailable";
  },
});
