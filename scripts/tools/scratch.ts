import { SIGNAL_EXIT_CODES } from "../../lib/cli/exit-codes.ts";
import { type TempFolder, tempFolder } from "../../tests/rig/temp.ts";

/** Puts this process's temporary files in one folder, which goes when the process does, on Ctrl-C too. */
export function useScratchFolder(parent?: string): TempFolder {
  const scratch = tempFolder(parent);
  // Some tests run a program as another user.
  Deno.chmodSync(scratch.path, 0o711);
  Deno.env.set("TMPDIR", scratch.path);
  // The test rig's own listener, which was added on import, has killed the children by then.
  globalThis.addEventListener("unload", scratch.remove);
  for (const signal of ["SIGINT", "SIGTERM"] as const) {
    Deno.addSignalListener(signal, () => Deno.exit(SIGNAL_EXIT_CODES[signal]));
  }
  return scratch;
}
