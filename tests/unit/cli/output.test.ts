import assert from "node:assert/strict";
import { layOutTable } from "../../../lib/cli/output.ts";
import { parseCommandLine } from "../../../lib/cli/parse.ts";

Deno.test("a table is sorted by name, and what does not fit goes under its row", () => {
  const rows = [["m10", "https://10.0.0.10:2379"], ["m2", "-"]];
  assert.deepEqual(layOutTable(["NAME", "URL"], rows, 80), ["NAME  URL", "m2    -", "m10   https://10.0.0.10:2379"]);
  assert.deepEqual(layOutTable(["NAME", "URL"], rows, 20), ["NAME", "m2", "m10", "  url: https://10.0.0.10:2379"]);
  assert.deepEqual(layOutTable(["RANK", "NAME"], [[1, "b"], [2, "a"]], 80), ["RANK  NAME", "1     b", "2     a"]);
});

Deno.test("etcdctl's commands get a hint, and a subcommand's help has only its own flags", async () => {
  await assert.rejects(parseCommandLine(["--endpoints", "a", "del", "k"]), {
    kind: "usage",
    message: /"quorate kv delete"/,
  });
  await assert.rejects(parseCommandLine(["endpoint", "health"]), { message: /"quorate health"/ });
  await assert.rejects(parseCommandLine(["user", "add", "x"]), { message: /"quorate client add"/ });
  await assert.rejects(parseCommandLine(["user", "passwd", "x"]), { message: /use etcdctl/ });
  assert.doesNotMatch(await parseCommandLine(["member", "remove", "--help"]), /--cacert/);
  assert.match(await parseCommandLine(["--help"]), /--cacert/);
});
