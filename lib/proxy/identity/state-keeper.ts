import { shellWord } from "../../core/text.ts";
import { tidyUp } from "../../sys/time.ts";
import type { Roster } from "./roster.ts";
import type { StateFolder } from "./state-folder.ts";
import { freshState, type ProxyState } from "./state.ts";

// The revision changes with every write to the cluster, and an old one still exposes a wipe.
const REVISION_EVERY_MS = 60_000;
const LAST_WRITE_MS = 1000;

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
export class StateKeeper {
  #revisionAt = -Infinity;
  #adopted?: string;
  /** Once the proxy stops, the folder may be the next one's. */
  #closed = false;

  constructor(readonly folder: StateFolder, readonly roster: Roster, readonly pinnedId: string | undefined) {}

  /** Takes in a request from `adopt`. */
  async takeAdoption(): Promise<void> {
    const wanted = await this.folder.adoption();
    if (wanted === undefined || (this.pinnedId ?? wanted) !== wanted || this.#closed) return;
    this.#adopted = wanted;
    this.roster.adopt(wanted);
  }

  /** Never fails. It also repeats a write that did. */
  async save(): Promise<void> {
    if (this.#closed) return;
    const { folder, roster } = this;
    const adopted = this.#adopted;
    if (roster.revision > 0 && performance.now() - this.#revisionAt > REVISION_EVERY_MS) {
      this.#revisionAt = performance.now();
      roster.recordRevision();
    }
    // The request stays until the state file says the same, so that a restart cannot undo it.
    if (!await folder.save(roster.state) || adopted === undefined) return;
    await folder.clearAdoption(adopted);
    if (this.#adopted === adopted) this.#adopted = undefined;
  }

  /** A disk that stalls must not keep the proxy from stopping. */
  async close(): Promise<void> {
    this.#closed = true;
    this.roster.recordRevision();
    if (await tidyUp(() => this.folder.save(this.roster.state), LAST_WRITE_MS)) return;
    this.folder.log.warn("the disk did not take the state file in time, so the last one stays", {
      path: this.folder.path,
    });
  }
}

/** What the operator should do if a refused cluster is the right one after all. */
export function adoptAdvice(id: string, pinnedId: string | undefined, folder: StateFolder | undefined): string {
  return (pinnedId ?? id) !== id || !folder
    ? `if it is the restored cluster, restart with --cluster-id ${id}`
    : `if it is the restored cluster, run: quorate adopt ${id} --state-dir ${shellWord(folder.path)}`;
}
