// Builds dist/quorate for this machine. With --offline it does not try `deno compile`.
import { join } from "node:path";
import { ownArchitecture } from "./build/architecture.ts";
import { bundle, DIST } from "./build/bundle.ts";
import { compileFailure, compileNative } from "./build/native.ts";
import { buildOffline } from "./build/offline.ts";

const output = join(DIST, "quorate");
const bundlePath = await bundle(join(DIST, "bundle"));
try {
  if (Deno.args.includes("--offline")) throw new Error("--offline was given");
  await compileNative(bundlePath, ownArchitecture, output);
  console.log("built dist/quorate with deno compile");
} catch (error) {
  await buildOffline(bundlePath, Deno.execPath(), ownArchitecture, output);
  console.log(
    `built dist/quorate the offline way, as a launcher around deno (no deno compile: ${compileFailure(error)})`,
  );
}
