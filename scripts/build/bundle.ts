import { basename, dirname, join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { schema } from "#etcd-schema";
import manifest from "../../deno.json" with { type: "json" };

export const ROOT: string = resolve(fileURLToPath(import.meta.url), "../../..");
export const DIST: string = join(ROOT, "dist");
/** The program as one script, beside the entry. */
export const WHOLE = "whole.js";

export async function runDeno(args: string[], env: Record<string, string> = {}): Promise<void> {
  const { success, stderr } = await new Deno.Command(Deno.execPath(), {
    args,
    cwd: ROOT,
    env: { NO_COLOR: "1", ...env },
  }).output();
  if (!success) throw new Error(`deno ${args[0]} failed:\n${new TextDecoder().decode(stderr).trim()}`);
}

/**
 * A short command reads only its own pieces of the program, which starts sooner. One that may run for long gets the
 * whole at once, since an upgrade may remove the files under it.
 */
const ENTRY = `const long = Deno.args.some((word) => /^(proxy|node|top|--|--(follow|cron|every)(=.*)?)$/.test(word));
await import(long ? "./${WHOLE}" : "./main.js");
`;

/** Makes the scripts that the binaries run, in `folder`/program. Gives the entry's path. */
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
  const program = join(folder, "program");
  await Deno.remove(program, { recursive: true }).catch(() => {});
  // The source map is not shipped. It tells the packages whose licences to carry.
  // Never --minify: it inlines a `using` variable that is read once, and the resource is then not released.
  const common = ["bundle", "--quiet", "--config", config];
  const pieces = join(folder, "pieces");
  await runDeno([...common, "--code-splitting", "--outdir", pieces, "main.ts"]);
  await runDeno([...common, "--sourcemap=external", "--output", join(program, WHOLE), "main.ts"]);
  const write = (name: string, code: string) =>
    Deno.writeTextFile(join(program, name), withLazyRequire(withoutOutsidePaths(code)));
  await write(WHOLE, await Deno.readTextFile(join(program, WHOLE)));
  // The bundler's names are hashes that take in this machine's paths, so the pieces are numbered as they are reached.
  const names = new Map([["main.js", "main.js"]]);
  for (const [given, name] of names) {
    const code = (await Deno.readTextFile(join(pieces, given))).replace(
      /"\.\/([\w-]+-[A-Z\d]{8}\.js)"/g,
      (_, piece) => {
        if (!names.has(piece)) names.set(piece, `${names.size}.js`);
        return `"./${names.get(piece)}"`;
      },
    );
    // Deno reads every file that a literal import() names before it starts.
    await write(name, code.replace(/\bimport\(("[^"]+")\)/g, "import(String($1))"));
  }
  const entry = join(program, "quorate.js");
  await Deno.writeTextFile(entry, ENTRY);
  return entry;
}

/** The names and texts of the scripts beside the entry, and then the entry itself. */
export async function programFiles(entry: string): Promise<[string, string][]> {
  const folder = dirname(entry);
  const names = (await Array.fromAsync(Deno.readDir(folder), ({ name }) => name)).filter((name) => name.endsWith(".js"))
    .sort().sort((a, b) => +(a === basename(entry)) - +(b === basename(entry)));
  return await Promise.all(
    names.map(async (name) => [name, await Deno.readTextFile(join(folder, name))] as [string, string]),
  );
}

/** Any import of a `node:` module costs 70 ms, and the bundler puts one in the piece that every command reads. */
function withLazyRequire(code: string): string {
  const shim = /^import \{ createRequire as (\w+) \} from "node:module";\nvar __require = \1\(import\.meta\.url\);$/m;
  return code.replace(shim, "var __require = (name) => process.getBuiltinModule(name);");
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
