import type { Buffer } from "node:buffer";
import { escapeBytes } from "../escape.ts";
import { type Envelope, envelopeOf } from "./envelope.ts";
import type { Keyring } from "./keyring.ts";

const MAX_GROUPS = 1000;

export interface EncryptionGroup extends Envelope {
  count: number;
  /** Those that the given file cannot open. Absent with no file. */
  unreadable?: number;
  /** The first of them, and why. */
  example?: { key: string; problem: string };
}

/** Counts values by the provider and key that wrote them. */
export class EncryptionReport {
  readonly #groups = new Map<string, EncryptionGroup>();

  constructor(readonly keyring?: Keyring) {}

  add(key: Buffer, stored: Buffer): void {
    const group = this.#groupOf(envelopeOf(stored));
    group.count++;
    const opened = this.keyring?.open(key, stored);
    if (!opened || (opened.plain && !opened.doubtful)) return;
    group.unreadable!++;
    const problem = opened.plain ? "it opens to bytes that a wrong key of that name could give" : opened.problem;
    group.example ??= { key: escapeBytes(key), problem };
  }

  summary(): { count: number; unreadable?: number; providers: EncryptionGroup[] } {
    const providers = [...this.#groups].sort(([a], [b]) => a < b ? -1 : 1).map(([, group]) => group);
    const sum = (field: "count" | "unreadable"): number => providers.reduce((total, row) => total + row[field]!, 0);
    return { count: sum("count"), unreadable: this.keyring && sum("unreadable"), providers };
  }

  #groupOf(envelope: Envelope): EncryptionGroup {
    const id = `${envelope.provider}:${envelope.keyName ?? ""}`;
    let group = this.#groups.get(id);
    if (group) return group;
    if (this.#groups.size >= MAX_GROUPS && id !== "unknown:") return this.#groupOf({ provider: "unknown" });
    this.#groups.set(id, group = { ...envelope, count: 0, unreadable: this.keyring && 0 });
    return group;
  }
}
