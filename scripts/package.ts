// Makes a tarball and a .deb for each architecture, and SHA256SUMS: deno task package [--compiled] [--output DIR]
// With --compiled it packs the files that `deno task compile` made. Otherwise it builds as `deno task build` does.
import { createHash } from "node:crypto";
import { join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { messageOf } from "../lib/core/errors.ts";
import { architectures } from "./build/architecture.ts";
import { bundle, DIST } from "./build/bundle.ts";
import { buildBinary } from "./build/hand-out.ts";
import { makeDeb, makeTarball } from "./package/archives.ts";
import { commonFiles } from "./package/contents.ts";
import { denoRuntime } from "./tools/deno-runtime.ts";
import { useScratchFolder } from "./tools/scratch.ts";
import { onPath, outputOf, repositoryRoot } from "./tools/store.ts";

/** The last commit's time, so that building it again gives the same files. */
async function releaseDate(): Promise<Date> {
  const seconds = Deno.env.get("SOURCE_DATE_EPOCH") ??
    await outputOf("git", ["log", "-1", "--format=%ct"], repositoryRoot).catch(() => "");
  return Number(seconds) > 0 ? new Date(Number(seconds) * 1000) : new Date();
}

async function main(): Promise<void> {
  const { values: options } = parseArgs({
    args: Deno.args,
    options: { compiled: { type: "boolean" }, output: { type: "string", default: join(DIST, "packages") } },
  });
  if (!onPath("dpkg-deb")) throw new Error("dpkg-deb is not on PATH; install dpkg");
  const output = resolve(options.output);
  await Deno.mkdir(output, { recursive: true });
  const work = await Deno.makeTempDir();
  const bundlePath = await bundle(join(work, "bundle"));
  const date = await releaseDate();
  const common = await commonFiles(bundlePath, date);
  const sums: string[] = [];
  let whyOffline: string | undefined;
  for (const architecture of architectures) {
    const name = `quorate-linux-${architecture}`;
    const binary = join(options.compiled ? DIST : work, name);
    if (!options.compiled) {
      const runtime = (): Promise<string> => denoRuntime(architecture);
      whyOffline = await buildBinary({ bundlePath, architecture, output: binary, runtime, whyOffline });
      console.log(
        `built ${architecture} ${
          whyOffline ? `the offline way (no deno compile: ${whyOffline})` : "with deno compile"
        }`,
      );
    }
    const release = { architecture, date, files: { ...common, "bin/quorate": await Deno.readFile(binary) } };
    for (const file of await Promise.all([makeTarball(release, work, output), makeDeb(release, work, output)])) {
      sums.push(`${createHash("sha256").update(await Deno.readFile(join(output, file))).digest("hex")}  ${file}\n`);
      console.log(`wrote ${join(output, file)}`);
    }
  }
  await Deno.writeTextFile(join(output, "SHA256SUMS"), sums.join(""));
}

useScratchFolder();
await main().catch((error) => {
  console.error(`error: ${messageOf(error)}`);
  Deno.exit(1);
});
