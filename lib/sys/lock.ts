import { type Reporting, sayingOnce } from "./log.ts";
import { sleep } from "./time.ts";

const POLL_MS = 100;

/** Waits for whoever has it, and says once that it waits for `whom`. The file is closed if that fails. */
export async function awaitLock(
  file: Deno.FsFile,
  whom: string,
  { signal, log }: Pick<Reporting, "signal" | "log">,
): Promise<Disposable> {
  using held = new DisposableStack();
  held.use(file);
  const once = sayingOnce(log);
  while (!await file.tryLock(true)) {
    once.info(`waiting: for ${whom}`);
    await sleep(POLL_MS, signal);
  }
  return held.move();
}
