import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { repositoryRoot } from "../../scripts/tools/store.ts";

const FEATURES = ["backup", "inspect", "k3s", "kv", "maintenance", "members", "proxy"];
const LAYERS = [
  ["core"],
  ["sys"],
  ["net"],
  ["etcd"],
  ["discovery"],
  ["cluster"],
  ["coordination"],
  FEATURES,
  [
    "daemon",
  ],
  ["node"],
  ["cli"],
];
const SOLE_IMPORTERS: Record<string, string> = { commander: "cli", etcd3: "etcd" };
const PURE = [
  "backup/journal/clock.ts",
  "backup/journal/users-rule.ts",
  "backup/restore/bump.ts",
  "backup/save/give-way-rule.ts",
  "proxy/failover/detector.ts",
  "proxy/identity/address.ts",
  "coordination/take-out-plan.ts",
  "cluster/identity.ts",
  "node/member/start-rule.ts",
  "kv/restore/layout.ts",
  "kv/restore/order.ts",
  "kv/restore/outline.ts",
  "kv/restore/references.ts",
  "kv/restore/rule.ts",
];

const lib = join(repositoryRoot, "lib");
const files = (readdirSync(lib, { recursive: true }) as string[]).filter((file) => file.endsWith(".ts"));
const textOf = (file: string) => readFileSync(join(lib, file), "utf8");
const found = (pattern: RegExp) =>
  files.flatMap((file) => [...textOf(file).matchAll(pattern)].map(([, name]) => ({ file, name })));
const depthOf = (folder: string) => LAYERS.findIndex((layer) => layer.includes(folder));

Deno.test("imports point one way", () => {
  assert.deepEqual(readdirSync(lib).sort(), LAYERS.flat().sort());
  const imports = found(/(?:from |import\()"([^"]+)"/g);
  assert.ok(imports.length > 100);
  const wrong = imports.filter(({ file, name: target }) => {
    const [from] = file.split("/");
    if (!target.startsWith(".")) return (SOLE_IMPORTERS[target.split("/")[0]] ?? from) !== from;
    const [to] = join(dirname(file), target).split("/");
    return to !== from && depthOf(to) >= depthOf(from);
  });
  assert.deepEqual(wrong, []);
});

Deno.test("no two exports share a name", () => {
  const exported = found(/^export (?:async )?(?:function\*?|const|class|interface|type) (\w+)/gm);
  assert.ok(exported.length > 100);
  assert.deepEqual([...Map.groupBy(exported, ({ name }) => name).values()].filter((same) => same.length > 1), []);
});

Deno.test("the rules wait for nothing, and read no clock", () => {
  for (const file of PURE) {
    assert.doesNotMatch(textOf(file), /\bawait |\bDeno\.|performance\.now|Date\.now|Math\.random/, file);
  }
});
