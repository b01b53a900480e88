// Builds dist/quorate-linux-amd64 and dist/quorate-linux-arm64 with the real `deno compile`.
import { join } from "node:path";
import { messageOf } from "../lib/core/errors.ts";
import { architectures } from "./build/architecture.ts";
import { bundle, DIST } from "./build/bundle.ts";
import { makeAndTry } from "./build/hand-out.ts";
import { compileNative } from "./build/native.ts";

const bundlePath = await bundle(join(DIST, "bundle"));
try {
  for (const architecture of architectures) {
    const output = join(DIST, `quorate-linux-${architecture}`);
    await makeAndTry(architecture, output, (path) => compileNative(bundlePath, architecture, path));
    console.log(`compiled dist/quorate-linux-${architecture}`);
  }
} catch (error) {
  console.error(`${messageOf(error)}\ndeno compile must download its runtime; "deno task build" works without it.`);
  Deno.exit(1);
}
