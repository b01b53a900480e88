import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { schema } from "#etcd-schema";
import manifest from "../../deno.json" with { type: "json" };

export const ROOT: string = resolve(fileURLToPath(import.meta.url), "../../..");
export const DIST: string = join(ROOT, "dist");

export async function runDeno(args: string[], env: Record<string, string> = {}): Promise<void> {
  const { success, stderr } = await new Deno.Command(Deno.execPath(), {
    args,
    cwd: ROOT,
    env: { NO_COLOR: "1", ...env },
  }).output();
  if (!success) throw new Error(`deno ${args[0]} failed:\n${new TextDecoder().decode(stderr).trim()}`);
}

/** Makes the one self-contained script that both kinds of binary run, in `folder`. */
export async function bundle(folder: string): Promise<string> {
  await Deno.mkdir(folder, { recursive: true });
  const schemaModule = join(folder, "schema.js");
  await Deno.writeTextFile(
    schemaModule,
    `export const schema = JSON.parse(${JSON.stringify(JSON.stringify(schema, withoutOptions))});\n`,
  );
  const config = join(folder, "deno.json");
  const imports = { ...manifest.imports, "#etcd-schema": "./schema.js" };
  await Deno.writeTextFile(config, JSON.stringify({ imports, nodeModulesDir: "none" }));
  // A copy, so that the build uses the pinned versions and can never change them.
  await Deno.copyFile(join(ROOT, "deno.lock"), join(folder, "deno.lock"));
  const output = join(folder, "quorate.js");
  // The source map is not shipped. It tells the packages whose licences to carry.
  // Never --minify: it inlines a `using` variable that is read once, and the resource is then not released.
  const options = ["--quiet", "--sourcemap=external"];
  await runDeno(["bundle", ...options, "--config", config, "--output", output, "main.ts"]);
  await Deno.writeTextFile(output, withoutOutsidePaths(await Deno.readTextFile(output)));
  return output;
}

/** The bundler labels each module with its path, which outside the project differs from one build to the next. */
function withoutOutsidePaths(code: string): string {
  return code.replace(/^\/\/ \.\.\/.*$/gm, "").replace(/^( {2}(?:async )?)"\.\.\/[^"]*"\(/gm, "$1module(");
}

/** The .proto files' options only describe etcd's JSON gateway. */
function withoutOptions(key: string, value: unknown): unknown {
  const isField = typeof value === "object" && value !== null && "id" in value;
  return (key === "options" || key === "parsedOptions") && !isField ? undefined : value;
}
