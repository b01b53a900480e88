import { join } from "node:path";
import { messageOf, QuorateError, systemReason } from "../../core/errors.ts";
import { UnreadableRecord } from "../../core/record.ts";
import { quote } from "../../core/text.ts";
import { readInputText, statIfExists, writeAtomic } from "../../sys/files.ts";
import { type Logger, type OnceLogger, sayingOnce } from "../../sys/log.ts";
import { ADOPTION_FORMAT, encodeState, type ProxyState, STATE_FORMAT } from "./state.ts";

export function defaultStateDir(env: Record<string, string>, uid: number | null): string | undefined {
  // systemd joins several state folders with colons.
  if (env.STATE_DIRECTORY) return env.STATE_DIRECTORY.split(":")[0];
  if (uid === 0) return "/var/lib/quorate";
  if (env.XDG_STATE_HOME?.startsWith("/")) return join(env.XDG_STATE_HOME, "quorate");
  return env.HOME ? join(env.HOME, ".local/state/quorate") : undefined;
}

/** The proxy writes `state.json`. `adopt` writes `adopt.json`, which the proxy takes in and deletes, so they never race. */
export class StateFolder implements Disposable {
  readonly #statePath: string;
  readonly #adoptionPath: string;
  #lock?: Deno.FsFile;
  #saving: Promise<boolean> = Promise.resolve(true);
  #saved?: string;
  /** The state file is a newer release's, and is left alone. */
  frozen = false;
  /** The files are tried every second. */
  readonly #once: OnceLogger;

  constructor(readonly path: string, readonly log: Logger) {
    this.#statePath = join(path, "state.json");
    this.#adoptionPath = join(path, "adopt.json");
    this.#once = sayingOnce(log);
  }

  /** Takes the folder for this proxy. Two proxies that shared one could swap clusters at the next boot. */
  async claim(): Promise<void> {
    try {
      await Deno.mkdir(this.path, { recursive: true, mode: 0o700 });
    } catch (error) {
      return this.#warnUnwritable(error);
    }
    if (!await this.#tryLock()) {
      throw new QuorateError(
        "usage",
        `another proxy uses the state folder ${quote(this.path)}; give each its own --state-dir`,
      );
    }
  }

  async inUse(): Promise<boolean> {
    const free = await this.#tryLock();
    this[Symbol.dispose]();
    return !free;
  }

  async #tryLock(): Promise<boolean> {
    this.#lock = await Deno.open(this.path).catch(() => undefined);
    // A file system without locks gives no protection, and is no reason to stay down.
    return await this.#lock?.tryLock(true).catch(() => true) ?? true;
  }

  async load(): Promise<ProxyState | undefined> {
    try {
      if (!await statIfExists(this.#statePath)) return undefined;
      const state = STATE_FORMAT.decode(await readRegular(this.#statePath, "the state file"));
      this.#saved = encodeState(state);
      return state;
    } catch (error) {
      this.frozen = error instanceof UnreadableRecord && error.newer;
      this.log.warn("ignoring the state file, so the first cluster that answers is served", {
        path: this.#statePath,
        reason: messageOf(error),
      });
      return undefined;
    }
  }

  /** Never fails: a proxy that cannot remember still serves. Says whether the state is on disk. */
  save(state: ProxyState): Promise<boolean> {
    // kine has no identity to hold a later etcd cluster against.
    if (this.frozen || state.clusterId === undefined) return Promise.resolve(false);
    const text = encodeState(state);
    return this.#saving = this.#saving.then(async () => {
      try {
        if (text !== this.#saved && (state.clusterId !== "0" || this.#saved !== undefined)) {
          await Deno.mkdir(this.path, { recursive: true, mode: 0o700 });
          await writeAtomic(this.#statePath, text);
          this.#once.forget();
        }
        this.#saved = state.clusterId === "0" ? this.#saved : text;
        return true;
      } catch (error) {
        this.#warnUnwritable(error);
        return false;
      }
    });
  }

  /** The cluster that `adopt` asked for, if the request is still there. */
  async adoption(): Promise<string | undefined> {
    if (!await statIfExists(this.#adoptionPath).catch(() => undefined)) return undefined;
    try {
      return ADOPTION_FORMAT.decode(await readRegular(this.#adoptionPath, "the adoption file")).clusterId;
    } catch (error) {
      if (await statIfExists(this.#adoptionPath)) {
        this.#once.warn("ignoring the adoption file", { path: this.#adoptionPath, reason: messageOf(error) });
      }
      return undefined;
    }
  }

  /** Readable by all: root runs `adopt`, and the proxy may be another user. It holds only an ID. */
  async requestAdoption(clusterId: string): Promise<void> {
    await Deno.mkdir(this.path, { recursive: true, mode: 0o700 });
    await writeAtomic(this.#adoptionPath, `${ADOPTION_FORMAT.encode({ clusterId })}\n`, { mode: 0o644 });
  }

  async clearAdoption(clusterId: string): Promise<void> {
    if (await this.adoption() === clusterId) await Deno.remove(this.#adoptionPath).catch(() => {});
  }

  #warnUnwritable(error: unknown): void {
    const message = "cannot write the state file, so a restart will know only --endpoints; check --state-dir";
    this.#once.warn(message, { path: this.#statePath, reason: systemReason(error) });
  }

  [Symbol.dispose](): void {
    this.#lock?.close();
    this.#lock = undefined;
  }
}

/** Opening a pipe would wait for a writer. */
async function readRegular(path: string, what: string): Promise<string> {
  if (!(await Deno.stat(path)).isFile) throw new QuorateError("usage", "it is not a regular file");
  return await readInputText(path, what);
}
