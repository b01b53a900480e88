import assert from "node:assert/strict";
import * as flag from "../../../lib/cli/flags.ts";
import { globalFlags } from "../../../lib/cli/global-flags.ts";
import { holds, mutationsOf, unlessRefused } from "../../rig/fuzz.ts";

const flags = {
  ...flag.alsoFromEnv({
    stopTimeout: flag.withDefault(flag.duration("", 10), "1s"),
    listen: flag.repeated(flag.withDefault(flag.text("ADDR", ""), "a,b")),
    static: flag.toggle(""),
  }),
  force: flag.toggle(""),
  balance: flag.choice(["sticky", "spread"], ""),
  keep: flag.count("", 1),
  least: flag.size(""),
};

function read(given: Record<string, string[]>, env: Record<string, string> = {}) {
  return flag.readFlags(flags, (key) => given[key] ?? [], env);
}

Deno.test("a flag wins over its variable, which wins over the default", () => {
  const env = { QUORATE_STOP_TIMEOUT: " 2s\r" };
  assert.equal(read({}).stopTimeout, 1000);
  assert.equal(read({}, { QUORATE_STOP_TIMEOUT: " " }).stopTimeout, 1000);
  assert.equal(read({}, env).stopTimeout, 2000);
  assert.equal(read({ stopTimeout: ["3s", "4s"] }, env).stopTimeout, 4000);
});

Deno.test("only declared flags are read from the environment", () => {
  const values = read({}, { QUORATE_STATIC: "Yes", QUORATE_FORCE: "true", QUORATE_KEEP: "1" });
  assert.deepEqual([values.static, values.force, values.keep], [true, false, undefined]);
});

Deno.test("a repeated flag takes commas too, and replaces its default", () => {
  assert.deepEqual(read({}).listen, ["a", "b"]);
  assert.deepEqual(read({ listen: ["c, d", "e"] }).listen, ["c", "d", "e"]);
});

Deno.test("an error names the flag or the variable at fault", () => {
  const cases = [
    [{ stopTimeout: ["1ms"] }, {}, /^--stop-timeout: .*minimum of 10ms/],
    [{}, { QUORATE_STATIC: "maybe" }, /^QUORATE_STATIC: .*neither true nor false/],
    [{ listen: ["a,"] }, {}, /^--listen: the value is empty/],
    [{ balance: ["both"] }, {}, /^--balance: .*sticky, spread/],
    [{ keep: ["0"] }, {}, /^--keep: .*1 or more/],
  ];
  for (const [given, env, message] of cases) assert.throws(() => read(given, env), { kind: "usage", message });
  const needed = { dataDir: flag.required(flag.text("DIR", "")) };
  assert.throws(() => flag.readFlags(needed, () => [], {}), /--data-dir DIR is required/);
});

Deno.test("fuzz: every flag takes a value or refuses it as a usage error", async () => {
  await holds(mutationsOf(["30s", "2GiB", "true", "a,b", "8e9e05c5", "kubeadm"]), (text) => {
    for (const each of Object.values({ ...flags, ...globalFlags })) unlessRefused(() => each.read([text]));
  }, 300);
});
