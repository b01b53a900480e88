import type { Roster } from "./roster.ts";
import type { StateFolder } from "./state-folder.ts";
import { freshState, type ProxyState } from "./state.ts";

// The revision changes with every write to the cluster, and an old one still exposes a wipe.
const REVISION_EVERY_MS = 60_000;

/** `--cluster-id` always wins. The old members' addresses are then only places to look. */
export function startingState(
  saved: ProxyState | undefined,
  clusterId: string | undefined,
  isStatic: boolean,
): ProxyState {
  if (!saved || isStatic) return freshState(clusterId ?? saved?.clusterId);
  return clusterId === undefined || clusterId === saved.clusterId ? saved : freshState(clusterId, saved);
}

/** Keeps the state folder and the roster in step. */
export class Memory {
  #revisionAt = -Infinity;

  constructor(readonly folder: StateFolder, readonly roster: Roster, readonly pinnedId: string | undefined) {}

  /** Takes in a request from `adopt`, and returns the cluster that it names. */
  async takeAdoption(): Promise<string | undefined> {
    const wanted = await this.folder.adoption();
    if (wanted === undefined || (this.pinnedId ?? wanted) !== wanted) return undefined;
    this.roster.adopt(wanted);
    return wanted;
  }

  /** Also repeats a write that failed. `adopted` is what `takeAdoption` returned. */
  async save(adopted: string | undefined): Promise<void> {
    const { folder, roster } = this;
    if (roster.revision > 0 && performance.now() - this.#revisionAt > REVISION_EVERY_MS) {
      this.#revisionAt = performance.now();
      roster.recordRevision();
    }
    // The request stays until the state file says the same, so that a restart cannot undo it.
    if (await folder.save(roster.state) && adopted !== undefined) await folder.clearAdoption(adopted);
  }

  async saveLast(): Promise<void> {
    this.roster.recordRevision();
    await this.folder.save(this.roster.state);
  }
}
