import { requireUsableLocation, withOwnKeys } from "../../../node/backups/location.ts";
import type { NodeFolder } from "../../../node/state/folder.ts";
import { refuseIfDialled } from "../../../node/member/mistakes.ts";
import { lockNode, NODE_STOP_MS, runNode } from "../../../node/node.ts";
import type { WantedNode } from "../../../node/service/up.ts";
import { LogQueue } from "../../../sys/log.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import type { Context } from "../../context.ts";
import { toggle } from "../../flags.ts";
import { LAST_LINES_MS } from "../../output.ts";
import { readWantedNode, settingsFlags, settingsFrom } from "./settings.ts";
import { folderOf } from "./shared.ts";

export const rejoinFlag = toggle("this once, move data that is out of date aside, and join afresh");

/** `prepare` runs once no other node can, and before the settings are saved. */
export async function runInForeground(
  context: Context,
  folder: NodeFolder,
  wanted: WantedNode,
  prepare: () => Promise<void>,
): Promise<void> {
  const { host, log, signal } = context;
  await refuseIfDialled(folder, wanted.settings);
  await folder.create();
  if (wanted.newLocation) {
    const env = await withOwnKeys(folder, wanted.settings, host.env, wanted.s3Credentials);
    await requireUsableLocation(wanted.settings, { ...context.reporting, env, dryRun: false });
  }
  using _lock = await lockNode(folder);
  await wanted.saveSecrets();
  await prepare();
  await folder.saveFlags(wanted.settings.saved);
  // A reader that stalls must not stall etcd.
  const childLog = new LogQueue(
    host.stderr.writeInBackground,
    (lines) => log.warn("dropped log lines that nobody read", { lines }),
  );
  // Certificates are renewed unasked, and SIGHUP's default is to end the process.
  const forgetHangup = host.onHangup(() => {});
  const loadSettings = async () => settingsFrom(await folder.savedFlags() ?? [], folder, host.env);
  await runNode(folder, { loadSettings, env: host.env, log, signal, passOn: (line) => childLog.add(line) })
    .finally(() => (forgetHangup(), childLog.flush(LAST_LINES_MS)));
  context.out.result({ stopped: true }, []);
}

export default defineCommand({
  summary: "run the node in the foreground: etcd, the supervisor, the proxy and the schedules",
  description:
    'This is what the service runs. Flags are saved as by "quorate node up", and with none it uses the saved ones.',
  flags: { ...settingsFlags, rejoin: rejoinFlag },
  examples: ["quorate node run --peers 10.0.0.1,10.0.0.2,10.0.0.3 --token-file token"],
  timeoutMs: TIMEOUTS.none,
  longRunning: true,
  stopsWithinMs: (flags) => NODE_STOP_MS + flags.stopTimeout,
  async run(context, invocation) {
    const folder = folderOf(context, invocation.flags);
    const wanted = await context.reading(readWantedNode(context, folder, invocation));
    await runInForeground(context, folder, wanted, async () => {
      if (invocation.flags.rejoin) await folder.setOrder("rejoin", true);
    });
  },
});
