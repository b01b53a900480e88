import { resolve } from "node:path";
import { type ForegroundWish, runInForeground } from "../../../node/commands/foreground.ts";
import { NODE_STOP_MS } from "../../../node/run/node.ts";
import type { NodeStore } from "../../../node/state/store.ts";
import { LogQueue } from "../../../sys/log.ts";
import { levelPrefixes } from "../../../sys/systemd.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import type { Context } from "../../context.ts";
import { toggle } from "../../flags.ts";
import { LAST_LINES_MS } from "../../output.ts";
import { settingsFrom } from "./saved-flags.ts";
import { readSettingsInput, settingsFlags, wantedNodeOf } from "./settings.ts";

export const rejoinFlag = toggle("this once, move data that is out of date aside, and join afresh");

export async function beTheNode(context: Context, store: NodeStore, wish: ForegroundWish): Promise<void> {
  const { host, host: { env }, log, globals } = context;
  const program = resolve(host.program);
  // A reader that stalls must not stall the node.
  const childLog = new LogQueue(
    host.stderr.writeInBackground,
    (lines) => log.warn("dropped log lines that nobody read", { lines }),
  );
  const prefixFor = levelPrefixes(env);
  // Certificates are renewed unasked, and SIGHUP's default is to end the process.
  const forgetHangup = host.onHangup(() => {});
  const ending = await runInForeground(store, wish, {
    ...context.reporting,
    program,
    env,
    parse: (saved) => settingsFrom(saved, store, env),
    passOn: (line, level) => childLog.add(prefixFor(level) + line),
  }).finally(() => (forgetHangup(), childLog.flush(LAST_LINES_MS)));
  if (ending !== "reload") return context.out.result({ stopped: true }, []);
  const { json, quiet, logLevel, logFormat } = globals;
  const output = [
    json && "--json",
    quiet && "--quiet",
    logLevel && `--log-level=${logLevel}`,
    `--log-format=${logFormat}`,
  ];
  host.runNext([
    program,
    "node",
    "run",
    "--node-dir",
    store.path,
    ...output.filter((word) => typeof word === "string"),
  ]);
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
    const input = await readSettingsInput(context, invocation);
    const [{ store, empty }, { rejoin }] = [input, invocation.flags];
    const asSaved = !rejoin && empty && await store.exists();
    const wanted = asSaved ? undefined : await wantedNodeOf(context, input, rejoin);
    await beTheNode(context, store, { wanted, up: false, rejoin });
  },
});
