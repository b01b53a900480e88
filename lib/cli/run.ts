import manifest from "../../deno.json" with { type: "json" };
import { Interrupted, messageOf, orUndefined, QuorateError } from "../core/errors.ts";
import { Deadline } from "../sys/deadline.ts";
import { createLogger, type Logger, type LogLevel, LogQueue } from "../sys/log.ts";
import { levelPrefixes } from "../sys/systemd.ts";
import { withGrace } from "../sys/time.ts";
import { warnOfEtcdctlSettings } from "./etcdctl-hints.ts";
import { EXIT_CODES, SIGNAL_EXIT_CODES } from "./exit-codes.ts";
import { readFlags } from "./flags.ts";
import { generalFlags, globalFlags, type GlobalValues } from "./global-flags.ts";
import type { Host } from "./host.ts";
import { LAST_LINES_MS, Output, PipeClosed } from "./output.ts";

// Enough to end CMD and give a reservation back. What still runs then is stuck, as on a mount that hangs.
const TIDY_UP_MS = 15_000;

type OutputSettings = Pick<GlobalValues, "json" | "quiet" | "logLevel" | "logFormat">;

/** Runs one command line, and returns its exit code. */
export async function run(host: Host): Promise<number> {
  let { out, log, queue } = openStreams(host, guessSettings(host), false);
  let presetNamed = false;
  // What ends the wait for a slow reader. A default deadline is no reason to cut the output short.
  let impatience = host.stop;
  try {
    // Loading the parser takes longer than all else that --version does.
    const parsed = host.args.join(" ") === "--version"
      ? `quorate ${manifest.version}\n`
      : await (await import("./parse.ts")).parseCommandLine(host.args);
    if (typeof parsed === "string") {
      out.write(parsed);
      await out.flush(host.stop);
      return 0;
    }
    const { name, command, args, operatorCommand, given } = parsed;
    const globals = readFlags(globalFlags, given, host.env);
    const flags = readFlags(command.flags, given, host.env);
    const longRunning = typeof command.longRunning === "function" ? command.longRunning(flags) : command.longRunning;
    ({ out, log, queue } = openStreams(host, globals, longRunning ?? false));
    const defaultMs = typeof command.timeoutMs === "function" ? command.timeoutMs(flags) : command.timeoutMs;
    const deadline = new Deadline(host.stop, globals.timeout ?? defaultMs, globals.timeout !== undefined);
    // A first TLS handshake spends 60 ms seeding the random generator. This does that on another thread, while we load.
    if (globals.cacert || !globals.endpoints) {
      crypto.subtle.generateKey({ name: "ECDH", namedCurve: "P-256" }, false, ["deriveBits"]);
    }
    const { Context } = await import("./context.ts");
    using context = new Context(host, globals, out, log, deadline, name);
    presetNamed = given("nodeDir").length > 0 || (globals.presetDir ?? globals.preset ?? "none") !== "none";
    if (deadline.chosen) impatience = deadline.signal;
    const running = command.run(context, { args, flags, operatorCommand, given });
    const kind = await withGrace(running, deadline.signal, TIDY_UP_MS + (command.stopsWithinMs?.(flags) ?? 0));
    // The exit code tells what was done, whatever is printed.
    await out.flush(impatience).catch((error) => {
      if (error instanceof PipeClosed) return;
      if (!out.reportsChange) throw error;
      log.warn(`the change is made, but its result could not be printed (${messageOf(error)})`);
    });
    if (kind) warnOfEtcdctlSettings(host.env, kind, presetNamed, log);
    return kind ? EXIT_CODES[kind] : 0;
  } catch (error) {
    if (error instanceof PipeClosed) return 0;
    if (error instanceof QuorateError) warnOfEtcdctlSettings(host.env, error.kind, presetNamed, log);
    const code = report(error, host, out, log);
    await out.flush(impatience).catch(() => {});
    return code;
  } finally {
    out.clear();
    await queue?.flush(LAST_LINES_MS);
  }
}

function openStreams(
  host: Host,
  settings: OutputSettings,
  longRunning: boolean,
): { out: Output; log: Logger; queue?: LogQueue } {
  const showsProgress = host.stderr.isTerminal && host.env.TERM !== "dumb" && !settings.quiet &&
    settings.logFormat === "text";
  const out = new Output(host, settings.json, showsProgress);
  const level = settings.logLevel ?? (settings.quiet ? "error" : "info");
  // A terminal's progress line needs its writes in order.
  const queue = longRunning && !host.stderr.isTerminal
    ? new LogQueue(host.stderr.writeInBackground, (lines) => log.warn("dropped log lines that nobody read", { lines }))
    : undefined;
  const prefixFor = levelPrefixes(host.env);
  const write = (line: string, level: LogLevel): void =>
    queue ? queue.add(prefixFor(level) + line) : out.writeLog(line);
  const log: Logger = createLogger({ level, format: settings.logFormat, timestamps: longRunning, write });
  return { out, log, queue };
}

/** A command line that cannot be parsed still gets its error in the form that it asked for. */
function guessSettings({ args, env }: Host): OutputSettings {
  const own = args.includes("--") ? args.slice(0, args.indexOf("--")) : args;
  // A bad variable is reported when the flags are read in full.
  const json = own.includes("--json") ||
    !!orUndefined(() => readFlags({ json: generalFlags.json }, () => [], env).json);
  const logsJson = /(^| )--log-format[ =]json( |$)/.test(own.join(" ")) || env.QUORATE_LOG_FORMAT === "json";
  return { json, quiet: false, logLevel: undefined, logFormat: logsJson ? "json" : "text" };
}

function report(error: unknown, host: Host, out: Output, log: Logger): number {
  const interruption = host.stop.reason instanceof Interrupted ? host.stop.reason : undefined;
  const known = error instanceof QuorateError ? error : undefined;
  const kind = interruption ? "interrupted" : known?.kind ?? "failed";
  const message = messageOf(error);
  log.error(message);
  for (let cause = error; cause instanceof Error; cause = cause.cause) {
    for (const line of cause.stack?.split("\n") ?? []) log.debug(line);
  }
  if (out.json && !out.started) out.result({ error: { kind, message, ...known?.details } }, []);
  return interruption ? SIGNAL_EXIT_CODES[interruption.signal] : EXIT_CODES[known?.kind ?? "failed"];
}
