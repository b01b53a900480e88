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
  ["workflows"],
  ["node"],
  ["cli"],
];
/** The folders of lib/node, lowest first. */
const NODE_LAYERS =
  "rules state process pki settings local peers backups control service clients roles run checks commands"
    .split(" ");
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

const ofNode = files.filter((file) => file.startsWith("node/"));
const nodeImports = found(/(?:from |import\()"(\.[^"]+)"/g).filter(({ file }) => ofNode.includes(file))
  .map(({ file, name }) => ({ file, target: join(dirname(file), name) })).filter(({ target }) =>
    ofNode.includes(target)
  );

Deno.test("inside the node too, and in no circle", () => {
  assert.deepEqual(readdirSync(join(lib, "node")).sort(), NODE_LAYERS.toSorted());
  const depth = (file: string) => NODE_LAYERS.indexOf(file.split("/")[1]);
  assert.ok(nodeImports.length > 100);
  assert.deepEqual(nodeImports.filter(({ file, target }) => depth(target) > depth(file)), []);
  // Without a circle, some file always imports none of those that are left.
  let left = ofNode;
  for (let before = Infinity; left.length < before;) {
    before = left.length;
    left = left.filter((each) => nodeImports.some(({ file, target }) => file === each && left.includes(target)));
  }
  assert.deepEqual(left, []);
});

Deno.test("only the node's store reaches its folder, and the node takes no look that is not checked", () => {
  const outside = files.filter((file) => !file.startsWith("node/state/"));
  assert.deepEqual(outside.filter((file) => /state\/folder\.ts/.test(textOf(file))), []);
  assert.deepEqual(
    outside.filter((file) => ofNode.includes(file) && /\bstore\.folder\b|\.look\(/.test(textOf(file))),
    [],
  );
});

Deno.test("no two exports share a name", () => {
  const exported = found(/^export (?:async )?(?:function\*?|const|class|interface|type) (\w+)/gm);
  assert.ok(exported.length > 100);
  assert.deepEqual([...Map.groupBy(exported, ({ name }) => name).values()].filter((same) => same.length > 1), []);
});

Deno.test("the rules wait for nothing, and read no clock", () => {
  for (const file of [...PURE, ...files.filter((file) => file.startsWith("node/rules/"))]) {
    assert.doesNotMatch(textOf(file), /\bawait |\bDeno\.|performance\.now|Date\.now|Math\.random/, file);
  }
});
