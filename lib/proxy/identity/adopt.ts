import { DeadlinePassed, QuorateError, systemReason } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { sleep } from "../../sys/time.ts";
import type { StateFolder } from "./state-folder.ts";

export interface Adoption {
  changed: boolean;
  /** The cluster that the proxy remembered before, if any. */
  previous?: string;
  /** A proxy is running on this folder, and has taken the change in. */
  running: boolean;
}

/** Leaves the request in the state folder, and waits for a running proxy to take it. */
export async function adopt(
  folder: StateFolder,
  clusterId: string,
  options: { dryRun: boolean; signal: AbortSignal },
): Promise<Adoption> {
  const [pending, state] = [await folder.adoption(), await folder.load()];
  if (folder.frozen) {
    throw new QuorateError("refused", `${quote(folder.path)} belongs to a newer quorate; run that one's adopt`);
  }
  const previous = pending ?? state?.clusterId;
  const running = await folder.inUse();
  const changed = previous !== clusterId || (pending === undefined && state?.doubted === true);
  if (options.dryRun) return { changed, previous, running };
  try {
    if (changed) await folder.requestAdoption(clusterId);
  } catch (cause) {
    const remedy = "run as root or as the proxy's user, with the proxy's --state-dir";
    throw new QuorateError("failed", `cannot write to ${quote(folder.path)}: ${systemReason(cause)}; ${remedy}`, {
      cause,
    });
  }
  try {
    while (running && await folder.adoption() === clusterId) await sleep(50, options.signal);
  } catch (error) {
    // Left there, it would surprise the operator at some later restart.
    await folder.clearAdoption(clusterId);
    if (!(error instanceof DeadlinePassed)) throw error;
    throw new QuorateError(
      "unavailable",
      `the running proxy has not taken cluster ${clusterId}; see its log. If it runs with --cluster-id, change that flag`,
    );
  }
  return { changed, previous, running };
}
