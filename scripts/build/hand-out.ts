// Which file a build hands out: only one that has been tried.
import { type Architecture, ownArchitecture } from "./architecture.ts";
import { compileFailure, compileNative } from "./native.ts";
import { buildOffline } from "./offline.ts";
import { tryBinary } from "./trial.ts";

/** `output` stays as it was, unless `make` gives a file that works. One for another architecture cannot be run. */
export async function makeAndTry(
  architecture: Architecture,
  output: string,
  make: (path: string) => Promise<void>,
): Promise<void> {
  const candidate = `${output}.new`;
  const discard = (): Promise<void> => Deno.remove(candidate).catch(() => {});
  // deno compile will not replace a file that it did not make.
  await discard();
  try {
    await make(candidate);
    if (architecture === ownArchitecture) await tryBinary(candidate);
    await Deno.rename(candidate, output);
  } finally {
    await discard();
  }
}

export interface BuildRequest {
  bundlePath: string;
  architecture: Architecture;
  output: string;
  /** Gives the official `deno` for that architecture. */
  runtime(): Promise<string>;
  /** Why `deno compile` is not to be tried. */
  whyOffline?: string;
  compile?: typeof compileNative;
}

/** Gives why it has fallen back on the offline build, if it has. */
export async function buildBinary(request: BuildRequest): Promise<string | undefined> {
  const { bundlePath, architecture, output, compile = compileNative } = request;
  const why = request.whyOffline ??
    await makeAndTry(architecture, output, (path) => compile(bundlePath, architecture, path)).then(
      () => undefined,
      compileFailure,
    );
  if (why === undefined) return undefined;
  await makeAndTry(
    architecture,
    output,
    async (path) => await buildOffline(bundlePath, await request.runtime(), architecture, path),
  );
  return why;
}
