// One pass over the source, before anything is written. The keys stay in memory, while the values wait in a file.
import { Buffer } from "node:buffer";
import { textAt } from "../../core/json.ts";
import type { KeyValue } from "../../etcd/kv.ts";
import type { Keyring } from "../encryption/keyring.ts";
import { ownerKeys, placeOfObject, placeUnder } from "./layout.ts";
import { type OrderedKey, writeOrder, type WriteStage } from "./order.ts";
import { isCoreKind, type Outline, readOutline } from "./outline.ts";
import { type KeyGroup, restoreBatches, type SavedKey } from "./rule.ts";

/** A temporary file, which is written to its end and then read. */
export interface ValueSpool {
  append(bytes: Uint8Array): Promise<void>;
  finish(): Promise<SpoolReader>;
}

export interface SpoolReader {
  readInto(target: Buffer, offset: number): Promise<void>;
}

export interface PlannedKey extends OrderedKey {
  lease?: string;
  offset: number;
  valueBytes: number;
}

/** In place of a position: the owner is not among the keys. */
const OUTSIDE = -1;
const NONE: readonly number[] = [];

export class RestorePlan {
  readonly #keys: PlannedKey[] = [];
  /** For each key, the numbers of its owners' UIDs. */
  readonly #owners: (readonly number[])[] = [];
  readonly #uidNumbers = new Map<string, number>();
  /** For each UID's number, the position of the key that has it. */
  readonly #holders: number[] = [];
  /** The keys that others refer to by name, and not by UID. */
  readonly #named = new Set<string>();
  #bytes = 0;
  #values?: SpoolReader;
  /** The keys whose values the keyring cannot open. */
  readonly unopened: PlannedKey[] = [];
  readonly opaque: PlannedKey[] = [];

  /** How many objects have or may have owners, under each API server's root. */
  readonly dependents = new Map<string, number>();

  /** `root` is where opaque objects are taken to be, in latin1. */
  constructor(readonly spool: ValueSpool, readonly root: string, readonly keyring: Keyring | undefined) {}

  async add(kv: KeyValue, object: Outline | "opaque" | undefined): Promise<void> {
    const outline = object === "opaque" ? undefined : object;
    const planned: PlannedKey = {
      key: kv.key.toString("latin1"),
      lease: kv.lease,
      createRevision: kv.createRevision,
      offset: this.#bytes,
      valueBytes: kv.value.length,
      stage: stageOf(object),
      owned: outline !== undefined && outline.owners.length > 0,
    };
    if (outline && !outline.deletionTimestamp) {
      if (outline.uid) this.#holders[this.#numberOf(outline.uid)] = this.#keys.length;
      if (["definition", "bound", "namespace"].includes(planned.stage)) this.#named.add(planned.key);
    }
    this.#keys.push(planned);
    this.#owners.push(planned.owned ? outline!.owners.map(({ uid }) => this.#numberOf(uid)) : NONE);
    if (object === "opaque") this.opaque.push(planned);
    const place = planned.owned
      ? placeOfObject(planned.key, outline!)
      : object === "opaque" && placeUnder(this.root, planned.key);
    if (place) this.dependents.set(place.root, (this.dependents.get(place.root) ?? 0) + 1);
    const opened = this.keyring?.open(kv.key, kv.value);
    if (opened && (!opened.plain || opened.doubtful)) this.unopened.push(planned);
    this.#bytes += kv.value.length;
    await this.spool.append(kv.value);
  }

  /** Call it after the last `add`, and before all else. */
  async finish(): Promise<void> {
    this.#values = await this.spool.finish();
    if (this.opaque.length > 0) await this.#findOpaqueOwners();
  }

  hasUid(uid: string): boolean {
    const number = this.#uidNumbers.get(uid);
    return number !== undefined && this.#holders[number] !== OUTSIDE;
  }

  /** For namespaces, definitions and volumes. */
  hasKey(key: string): boolean {
    return this.#named.has(key);
  }

  batches(): Iterable<KeyGroup<PlannedKey>> {
    const ownersOf = (index: number): readonly number[] =>
      this.#owners[index].map((number) => this.#holders[number]).filter((holder) => holder !== OUTSIDE);
    return restoreBatches(writeOrder(this.#keys, ownersOf));
  }

  async read(keys: PlannedKey[]): Promise<SavedKey[]> {
    const saved: SavedKey[] = [];
    for (const { key, lease, offset, valueBytes } of keys) {
      const value = Buffer.allocUnsafe(valueBytes);
      await this.#values!.readInto(value, offset);
      saved.push({ key: Buffer.from(key, "latin1"), value, lease });
    }
    return saved;
  }

  #numberOf(uid: string): number {
    const number = this.#uidNumbers.get(uid) ?? this.#holders.push(OUTSIDE) - 1;
    this.#uidNumbers.set(uid, number);
    return number;
  }

  /** An opaque object shows no UID, so its dependents find it by its key. */
  async #findOpaqueOwners(): Promise<void> {
    const positions = new Map<string, number>();
    for (const [index, { key, stage }] of this.#keys.entries()) if (stage === "opaque") positions.set(key, index);
    for (const [index, planned] of this.#keys.entries()) {
      if (this.#owners[index].every((number) => this.#holders[number] !== OUTSIDE)) continue;
      const [saved] = await this.read([planned]);
      const object = readOutline(saved, this.keyring) as Outline;
      const place = placeOfObject(planned.key, object);
      for (const owner of place ? object.owners : []) {
        const key = ownerKeys(place!, owner).find((key) => positions.has(key));
        if (key && !this.hasUid(owner.uid)) this.#holders[this.#numberOf(owner.uid)] = positions.get(key)!;
      }
    }
  }
}

function stageOf(object: Outline | "opaque" | undefined): WriteStage {
  if (object === undefined) return "other";
  if (object === "opaque") return "opaque";
  if (object.kind === "CustomResourceDefinition") return "definition";
  if (isCoreKind(object, "Namespace")) return "namespace";
  const isToken = textAt(object.fields, "type") === "kubernetes.io/service-account-token";
  if (isToken || isCoreKind(object, "PersistentVolume")) return "bound";
  return isCoreKind(object, "ConfigMap", "PersistentVolumeClaim", "Secret", "ServiceAccount") ? "data" : "other";
}
