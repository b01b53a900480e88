// Builds dist/quorate for this machine. With --offline it does not try `deno compile`.
import { join } from "node:path";
import { messageOf } from "../lib/core/errors.ts";
import { ownArchitecture } from "./build/architecture.ts";
import { bundle, DIST } from "./build/bundle.ts";
import { buildBinary } from "./build/hand-out.ts";

const why = await buildBinary({
  bundlePath: await bundle(join(DIST, "bundle")),
  architecture: ownArchitecture,
  output: join(DIST, "quorate"),
  runtime: () => Promise.resolve(Deno.execPath()),
  whyOffline: Deno.args.includes("--offline") ? "--offline was given" : undefined,
}).catch((error) => {
  console.error(`error: the build has failed: ${messageOf(error)}`);
  Deno.exit(1);
});
console.log(
  why === undefined
    ? "built dist/quorate with deno compile"
    : `built dist/quorate the offline way, as a launcher around deno (no deno compile: ${why})`,
);
