import { dirname, join } from "node:path";
import { messageOf } from "../../lib/core/errors.ts";
import { type Architecture, ARCHITECTURES } from "./architecture.ts";
import { runDeno, WHOLE } from "./bundle.ts";
import { RUNTIME_FLAGS } from "./runtime-flags.ts";

/** The real `deno compile`. It downloads the `denort` runtime for the target, once. */
export async function compileNative(bundlePath: string, architecture: Architecture, output: string): Promise<void> {
  if (Deno.env.has("DENORT_BIN")) throw new Error("DENORT_BIN is set; unset it, so that the official runtime is used");
  const { target } = ARCHITECTURES[architecture];
  // With a code cache, root would load bytecode from a fixed name in /tmp, whoever has put it there.
  const isolated = ["--no-config", "--no-lock", "--no-check", "--no-prompt", "--no-code-cache"];
  // It could not find the pieces, whose imports are hidden from it.
  const whole = join(dirname(bundlePath), WHOLE);
  await runDeno(["compile", ...isolated, ...RUNTIME_FLAGS, "--target", target, "--output", output, whole], {
    DENO_NO_PACKAGE_JSON: "1",
  });
}

/** The innermost cause of a failed `compileNative`, in one line. */
export function compileFailure(error: unknown): string {
  const text = messageOf(error);
  return /download|denort.*\.zip/i.test(text) ? "its runtime cannot be downloaded" : text.split("\n").at(-1)!.trim();
}
