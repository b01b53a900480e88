import { Interrupted, QuorateError } from "../../../core/errors.ts";
import { keepingRoundTrips } from "../../../inspect/load/member-loads.ts";
import { LoadMeter } from "../../../inspect/load/meter.ts";
import type { NamedLoad } from "../../../inspect/load/write-tally.ts";
import { Screen } from "../../../sys/screen.ts";
import { scope, sleep, sleepUnlessAborted } from "../../../sys/time.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import type { Context } from "../../context.ts";
import { choice, duration, withDefault } from "../../flags.ts";
import { explainDenial, groupingFlags, groupingOf, nameFields, prefixArgument, reportWidth } from "./shared.ts";
import { topReport, topScreen } from "./top-lines.ts";
import { lastManagerOf } from "./writer.ts";

const REPORT_MS = 5000;
const FRAME_MS = 1000;
const FRAMES_SHOWN = 5;
const MAX_SCREEN_ROWS = 200;
const QUIT = Symbol("quit");

export default defineCommand({
  summary: "show what is being written, by prefix and key, and how the members keep up",
  description: "On a terminal it is a live screen of the last five seconds, which q ends. " +
    "Elsewhere, or with --for or --json, it prints one report.",
  args: [prefixArgument],
  flags: {
    for: duration("count for this long, and print one report (default: 5s, unless the screen is live)", 100),
    sort: withDefault(choice(["writes", "bytes"], "what makes a key or prefix the busiest"), "writes"),
    ...groupingFlags,
  },
  examples: ["quorate top", "quorate top /registry/events/ --for 10s", "quorate top --sort bytes --for 1m --json"],
  timeoutMs: TIMEOUTS.none,
  async run(context, { args, flags }) {
    const { out, host, deadline } = context;
    const live = flags.for === undefined && out.isTerminal && !out.json && host.env.TERM !== "dumb";
    const forMs = flags.for ?? REPORT_MS;
    if (!live && deadline.timeoutMs > 0 && deadline.timeoutMs <= forMs) {
      throw new QuorateError("usage", "--timeout would pass before the report is due; give a shorter --for");
    }
    const options = { grouping: groupingOf(args, flags), measure: flags.sort, writerOf: lastManagerOf };
    using meter = await LoadMeter.start(await context.clusterToRead(), options).catch(explainDenial);
    await (live ? showLive(context, meter) : report(context, meter, forMs, flags.top));
  },
});

async function report({ out, log }: Context, meter: LoadMeter, forMs: number, rows: number): Promise<void> {
  log.debug("counting writes");
  const endsAt = performance.now() + forMs;
  for (let leftMs = forMs; leftMs > 0; leftMs = endsAt - performance.now()) {
    out.show("counting writes", 1 - leftMs / forMs);
    await sleep(Math.min(leftMs, FRAME_MS / 4), meter.signal);
  }
  const reading = await meter.readLast(rows);
  const { seconds, writes, bytes, exact, members, problem } = reading;
  if (problem) log.warn(`writes may be missing: ${problem}`);
  const entry = (field: "key" | "prefix") => ({ name, writes, bytes, writer }: NamedLoad) => (
    { ...nameFields(field, name), writes, bytes, writer: writer ?? null }
  );
  const [keys, prefixes] = [reading.keys.map(entry("key")), reading.prefixes.map(entry("prefix"))];
  out.result(
    { seconds, writes, bytes, exact: exact && !problem, keys, prefixes, members },
    topReport(reading, reportWidth(out)),
  );
}

async function showLive({ host }: Context, meter: LoadMeter): Promise<void> {
  using shown = scope(meter.signal);
  const withRoundTrips = keepingRoundTrips();
  let reading = meter.read(MAX_SCREEN_ROWS);
  using screen = new Screen({
    write: host.stdout.write,
    render: (size) => topScreen(reading, size),
    onKeys: (keys) => /q/i.test(keys) && shown.abort(QUIT),
  });
  while (await sleepUnlessAborted(FRAME_MS, shown.signal)) {
    reading = meter.read(MAX_SCREEN_ROWS);
    reading.members = withRoundTrips(reading.members, performance.now());
    meter.beginPeriod(FRAMES_SHOWN);
    screen.draw();
  }
  const { reason } = shown.signal;
  if (reason !== QUIT && !(reason instanceof Interrupted)) throw reason;
}
