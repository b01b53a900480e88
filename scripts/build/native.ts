import { dirname, join } from "node:path";
import { messageOf } from "../../lib/core/errors.ts";
import { type Architecture, ARCHITECTURES } from "./architecture.ts";
import { runDeno, WHOLE } from "./bundle.ts";
import { RUNTIME_FLAGS } from "./runtime-flags.ts";

/** The real `deno compile`. It downloads the `denort` runtime for the target, once. */
export async function compileNative(bundlePath: string, architecture: Architecture, output: string): Promise<void> {
  if (Deno.env.has("DENORT_BIN")) throw new Error("DENORT_BIN is set; unset it, so that the official runtime is used");
  const { target } = ARCHITECTURES[architecture];
  const isolated = ["--no-config", "--no-lock", "--no-check", "--no-prompt"];
  // deno compile will not replace a file that it did not make, such as the offline build.
  const temporary = `${output}.new`;
  // It could not find the pieces, whose imports are hidden from it.
  const whole = join(dirname(bundlePath), WHOLE);
  await runDeno(["compile", ...isolated, ...RUNTIME_FLAGS, "--target", target, "--output", temporary, whole], {
    DENO_NO_PACKAGE_JSON: "1",
  });
  await Deno.rename(temporary, output);
}

/** The innermost cause of a failed `compileNative`, in one line. */
export function compileFailure(error: unknown): string {
  const text = messageOf(error);
  return /download|denort.*\.zip/i.test(text) ? "its runtime cannot be downloaded" : text.split("\n").at(-1)!.trim();
}
