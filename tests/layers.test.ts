import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { repositoryRoot } from "../scripts/tools/store.ts";

const FEATURE = 4;
const DEPTHS: Record<string, number> = { core: 0, sys: 1, etcd: 2, discovery: 2.5, cluster: 3, cli: 5 };
const SOLE_IMPORTERS: Record<string, string> = { commander: "cli", etcd3: "etcd" };

Deno.test("imports point one way", () => {
  const lib = join(repositoryRoot, "lib");
  const imports = (readdirSync(lib, { recursive: true }) as string[]).filter((file) => file.endsWith(".ts")).flatMap((
    file,
  ) =>
    [...readFileSync(join(lib, file), "utf8").matchAll(/(?:from |import\()"([^"]+)"/g)].map(([, target]) => ({
      file,
      target,
    }))
  );
  assert.ok(imports.length > 100);
  const wrong = imports.filter(({ file, target }) => {
    const [from] = file.split("/");
    if (!target.startsWith(".")) return (SOLE_IMPORTERS[target.split("/")[0]] ?? from) !== from;
    const [to] = join(dirname(file), target).split("/");
    return to !== from && (DEPTHS[to] ?? FEATURE) >= (DEPTHS[from] ?? FEATURE);
  });
  assert.deepEqual(wrong, []);
});
