// The writer's side of users and roles: it looks whether they have changed, and then saves them.
import type { Buffer } from "node:buffer";
import { type AskAuthStatus, type AuthVersion, isAuthOn } from "../../etcd/auth.ts";
import { canPass, wantsCredentials } from "../../etcd/errors.ts";
import { encodeUsers, type Users, versionOfUsers } from "../format/users.ts";
import { authLookFrame, FRAME_KIND, frameAround } from "./segment.ts";
import type { AuthLook } from "./users-rule.ts";

export interface UserSources {
  askStatus: AskAuthStatus;
  /** Passwords' hashes can only be had from a snapshot, so this is slow. */
  readUsers(): Promise<Users>;
  now(): number;
  /** The last revision that the watch has brought. */
  reached(): number;
  record(frame: Buffer): void;
}

export class UserRecorder {
  /** The newest that the chain holds. Absent until it has its first snapshot. */
  saved?: AuthVersion;
  last?: AuthLook;
  #recorded?: AuthLook;
  #looking?: Promise<void>;
  #nextLook = Promise.withResolvers<void>();

  constructor(readonly sources: UserSources) {}

  /** A cluster that is slow to answer leaves a longer time between two looks, and nothing worse. */
  look(signal: AbortSignal): Promise<void> {
    return this.#looking ??= this.#look(signal).catch((error) => canPass(error) ? undefined : Promise.reject(error))
      .finally(() => this.#looking = undefined);
  }

  /** One that begins after this call. */
  async lookAfresh(signal: AbortSignal): Promise<void> {
    await this.#looking?.catch(() => {});
    await this.look(signal);
  }

  async #look(signal: AbortSignal): Promise<void> {
    const timeMs = this.sources.now();
    const status = await this.sources.askStatus({ signal, requireLeader: true }).catch((error) => {
      if (this.sawAuthOff && wantsCredentials(error)) this.#recordAuthOn();
      throw error;
    });
    if (!status) return;
    const changed = status.version !== this.last?.version;
    // The looks on both sides of a change bound the moments that cannot be told.
    if (changed) this.recordLook();
    this.last = { ...status, timeMs };
    if (changed) this.recordLook();
    this.#nextLook.resolve();
    this.#nextLook = Promise.withResolvers();
  }

  get sawAuthOff(): boolean {
    return this.last !== undefined && !isAuthOn(this.last.version);
  }

  /** A refusal tells no revision or version, so this gives the least of each that the cluster can have had. */
  #recordAuthOn(): void {
    const { sources, last } = this;
    const revision = Math.max(last!.revision, sources.reached());
    this.recordLook();
    sources.record(authLookFrame({ revision, version: last!.version + 1, timeMs: sources.now() }));
  }

  nextLook(): Promise<void> {
    return this.#nextLook.promise;
  }

  /** The last look vouches for revisions that the recorded one does not. */
  get hasNews(): boolean {
    return this.last !== undefined && this.last.revision > this.#recorded!.revision;
  }

  recordLook(): void {
    if (this.last && this.last !== this.#recorded) this.sources.record(authLookFrame(this.#recorded = this.last));
  }

  get unsaved(): boolean {
    return this.saved !== undefined && this.last !== undefined && this.last.version > this.saved;
  }

  async save(): Promise<void> {
    const users = await this.sources.readUsers();
    this.sources.record(frameAround(FRAME_KIND.users, encodeUsers(users)));
    this.saved = versionOfUsers(users);
  }
}
