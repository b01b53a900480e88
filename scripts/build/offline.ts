import { createHash } from "node:crypto";
import { dirname, join } from "node:path";
import { gzipSync } from "node:zlib";
import { statIfExists, writeAtomic } from "../../lib/sys/files.ts";
import { outputOf } from "../tools/store.ts";
import { type Architecture, ARCHITECTURES } from "./architecture.ts";
import { DIST, programFiles } from "./bundle.ts";
import { RUNTIME_FLAGS } from "./runtime-flags.ts";

// Numbers in the launcher are padded to one width, so its length is known before they are.
const NUMBER_WIDTH = 12;
const ID_LENGTH = 24;

function contentId(bytes: Uint8Array): string {
  return createHash("sha256").update(bytes).digest("hex").slice(0, ID_LENGTH);
}

/** Compressing the runtime takes seconds, so the result is kept between builds. */
async function compressedRuntime(runtime: Uint8Array, id: string): Promise<Uint8Array> {
  const path = join(DIST, "cache", `runtime-${id}.gz`);
  if (await statIfExists(path)) return await Deno.readFile(path);
  const compressed = gzipSync(runtime);
  await Deno.mkdir(dirname(path), { recursive: true });
  await writeAtomic(path, compressed);
  return compressed;
}

/** A script that writes the program's files into the folder that it is given. */
function unpacker(files: [string, string][]): Uint8Array {
  return new TextEncoder().encode(`for (const [name, code] of ${JSON.stringify(files)}) {
  const path = Deno.args[0] + "/" + name, work = path + "." + crypto.randomUUID();
  Deno.writeTextFileSync(work, code);
  Deno.openSync(work).syncSync();
  Deno.renameSync(work, path);
}
`);
}

/** As the launcher adds up what `cksum` prints. */
async function sumOfPieces(folder: string, names: string[]): Promise<number> {
  const words = (await outputOf("cksum", names, folder)).split(/\s+/).filter((word) => /^\d+$/.test(word));
  return words.reduce((total, word) => (total + Number(word)) % 1_000_000_007, 0);
}

/** Writes one file: the launcher, the bundle, and the official `deno` at `runtimePath`. */
export async function buildOffline(
  bundlePath: string,
  runtimePath: string,
  architecture: Architecture,
  output: string,
): Promise<void> {
  const [files, runtime] = await Promise.all([programFiles(bundlePath), Deno.readFile(runtimePath)]);
  const program = unpacker(files);
  const sum = await sumOfPieces(dirname(bundlePath), files.map(([name]) => name));
  const runtimeId = contentId(runtime);
  const packedProgram = gzipSync(program);
  const packedRuntime = await compressedRuntime(runtime, runtimeId);
  const template = await Deno.readTextFile(new URL("launcher.sh", import.meta.url));
  const launcher = (launcherBytes: number): Uint8Array => {
    const number = (value: number): string => String(value).padEnd(NUMBER_WIDTH);
    const values: Record<string, string> = {
      RUNTIME_ID: runtimeId,
      PROGRAM_ID: contentId(program),
      PROGRAM_SUM: String(sum),
      RUNTIME_SIZE: String(runtime.length),
      PROGRAM_START: number(launcherBytes + 1),
      PROGRAM_BYTES: number(packedProgram.length),
      RUNTIME_START: number(launcherBytes + packedProgram.length + 1),
      RUNTIME_BYTES: number(packedRuntime.length),
      ANY_ID: "[0-9a-f]".repeat(ID_LENGTH),
      ARCHITECTURE: ARCHITECTURES[architecture].machine,
      RUNTIME_FLAGS: RUNTIME_FLAGS.join(" "),
    };
    return new TextEncoder().encode(template.replace(/@([A-Z_]+)@/g, (_, name: string) => values[name]));
  };
  const parts = [launcher(launcher(0).length), packedProgram, packedRuntime] as Uint8Array<ArrayBuffer>[];
  await writeAtomic(output, await new Blob(parts).bytes(), { mode: 0o755 });
}
