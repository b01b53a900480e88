import assert from "node:assert/strict";
import * as fc from "fast-check";
import { createLogger, loggerOf, type LogOptions, rateLimited } from "../../../lib/sys/log.ts";
import { holds } from "../../rig/fuzz.ts";

function recording(options: Partial<LogOptions> = {}) {
  const lines: string[] = [];
  const write = (line: string) => void lines.push(line);
  return { lines, log: createLogger({ level: "info", format: "text", timestamps: false, write, ...options }) };
}

Deno.test("text lines have a level and fields", () => {
  const { lines, log } = recording();
  log.debug("hidden");
  log.info("plain", { url: "https://[::1]:1", why: "two words", absent: undefined });
  log.warn("careful");
  assert.deepEqual(lines, ['plain url=https://[::1]:1 why="two words"\n', "warning: careful\n"]);
  const timed = recording({ timestamps: true });
  timed.log.error("failed");
  assert.match(timed.lines[0], /^\d{4}-\d\d-\d\dT[\d:.]+Z error failed\n$/);
});

Deno.test("no text can forge a second line", async () => {
  await holds(fc.string({ unit: fc.constantFrom(...'a "\n\r\x1b\x85') }), (text) => {
    const [plain, json] = [recording(), recording({ format: "json" })];
    for (const { log, lines } of [plain, json]) {
      log.error(text, { text });
      assert.match(lines.join(""), /^\P{Cc}*\n$/u);
    }
    assert.equal(JSON.parse(json.lines[0]).message, text);
  });
});

Deno.test("a repeated message is limited, and what was dropped is counted", () => {
  let now = 0;
  const seen: unknown[] = [];
  const log = rateLimited(
    loggerOf((_, message, { suppressed }) => seen.push([message, suppressed])),
    2,
    1000,
    () => now,
  );
  for (let count = 0; count < 5; count++) log.warn("down");
  log.warn("other");
  now = 1000;
  log.warn("down");
  log.warn("down");
  assert.deepEqual(seen, [["down", undefined], ["down", undefined], ["other", undefined], ["down", 3]]);
  for (let count = 0; count < 10_000; count++) log.warn(`distinct ${count}`);
  assert.ok(seen.length < 300);
});
