// One pass over the source, before anything is written. The keys stay in memory, while the values wait in a spool.
import { Buffer } from "node:buffer";
import { textAt } from "../../core/json.ts";
import type { KeyValue } from "../../etcd/kv.ts";
import { oldGarbageCounter } from "../../sys/garbage.ts";
import type { Keyring } from "../encryption/keyring.ts";
import { type ObjectPlace, ownerKeys, placeOfObject, placeUnder } from "./layout.ts";
import type { OwnerGraph, WriteStage } from "./order.ts";
import { isCoreKind, type Outline, readOutline } from "./outline.ts";
import { isWrite, type KeyGroup, requestBytes, restoreBatches, type SavedKey } from "./rule.ts";
import type { RestoreTarget } from "./target.ts";

/** It is written to its end and then read. `append` copies the bytes. */
export interface ValueSpool {
  append(bytes: Uint8Array): Promise<void>;
  finish(): Promise<SpoolReader>;
}

export interface SpoolReader {
  readInto(target: Buffer, offset: number): Promise<void>;
}

/** In place of a position: the owner is not among the keys. */
const OUTSIDE = -1;
/** Others refer to these by name, and not by UID. */
const NAMED_STAGES: WriteStage[] = ["definition", "bound", "namespace"];

export class KeyRestorePlan implements OwnerGraph {
  readonly keys: string[] = [];
  readonly stages: WriteStage[] = [];
  /** The positions of the values that the keyring cannot open. */
  readonly unopened: number[] = [];
  /** The creation revision of each opaque key, by its position. */
  readonly opaque = new Map<number, number>();
  /** How many objects have or may have owners, under each API server's root. */
  readonly dependents = new Map<string, number>();
  readonly #leases = new Map<number, string>();
  /** Where each value starts in the spool, and where the last ends. */
  readonly #offsets: number[] = [0];
  /** The numbers of the owners' UIDs, key after key, and where those of each key start. */
  readonly #owners: number[] = [];
  readonly #ownerStarts: number[] = [0];
  readonly #uidNumbers = new Map<string, number>();
  /** For each UID's number, the position of the key that has it. */
  readonly #holders: number[] = [];
  readonly #named = new Set<string>();
  readonly #countGarbage = oldGarbageCounter();
  #values?: SpoolReader;

  /** `root` is where opaque objects are taken to be, in latin1. */
  constructor(readonly spool: ValueSpool, readonly root: string, readonly keyring: Keyring | undefined) {}

  async add(kv: KeyValue, object: Outline | "opaque" | undefined): Promise<void> {
    const [key, stage] = [kv.key.toString("latin1"), stageOf(object)];
    const position = this.keys.push(key) - 1;
    this.stages.push(stage);
    if (kv.lease !== undefined) this.#leases.set(position, kv.lease);
    if (object === "opaque") {
      this.opaque.set(position, kv.createRevision);
      this.#countDependent(placeUnder(this.root, key));
    } else if (object) {
      for (const { uid } of object.owners) this.#owners.push(this.#numberOf(uid));
      if (object.owners.length > 0) this.#countDependent(placeOfObject(key, object));
      // One that is being deleted does not come back, so nothing can count on it.
      if (!object.deletionTimestamp && object.uid) this.#holders[this.#numberOf(object.uid)] = position;
      if (!object.deletionTimestamp && NAMED_STAGES.includes(stage)) this.#named.add(key);
    }
    this.#ownerStarts.push(this.#owners.length);
    const opened = this.keyring?.open(kv.key, kv.value);
    if (opened && (!opened.plain || opened.doubtful)) this.unopened.push(position);
    this.#offsets.push(this.#offsets[position] + kv.value.length);
    this.#countGarbage(kv.value.length);
    await this.spool.append(kv.value);
  }

  /** Call it after the last `add`, and before all else. */
  async finish(): Promise<void> {
    this.#values = await this.spool.finish();
    if (this.opaque.size > 0) await this.#findOpaqueOwners();
  }

  isOwned(position: number): boolean {
    return this.#ownerStarts[position + 1] > this.#ownerStarts[position];
  }

  ownersOf(position: number): number[] {
    return this.#holdersFor(position).filter((holder) => holder !== OUTSIDE);
  }

  createRevision(position: number): number {
    return this.opaque.get(position)!;
  }

  hasUid(uid: string): boolean {
    const number = this.#uidNumbers.get(uid);
    return number !== undefined && this.#holders[number] !== OUTSIDE;
  }

  /** For namespaces, definitions and volumes. */
  hasKey(key: string): boolean {
    return this.#named.has(key);
  }

  batches(groups: Iterable<KeyGroup>): Iterable<KeyGroup> {
    return restoreBatches(groups, (position) => requestBytes(this.keys[position].length, this.#valueBytes(position)));
  }

  async read(positions: number[]): Promise<SavedKey[]> {
    const saved: SavedKey[] = [];
    for (const position of positions) {
      const value = Buffer.alloc(this.#valueBytes(position));
      await this.#values!.readInto(value, this.#offsets[position]);
      saved.push({ key: Buffer.from(this.keys[position], "latin1"), value, lease: this.#leases.get(position) });
    }
    return saved;
  }

  /** Those of the keys that would be written, before their references are looked at. */
  async *writesAmong(positions: number[], target: RestoreTarget): AsyncGenerator<SavedKey> {
    for (const batch of this.batches([{ wave: 0, positions }])) {
      for (const { kv, fate } of await target.judge(await this.read(batch.positions))) if (isWrite(fate)) yield kv;
    }
  }

  #valueBytes(position: number): number {
    return this.#offsets[position + 1] - this.#offsets[position];
  }

  #holdersFor(position: number): number[] {
    return this.#owners.slice(this.#ownerStarts[position], this.#ownerStarts[position + 1])
      .map((number) => this.#holders[number]);
  }

  #numberOf(uid: string): number {
    const number = this.#uidNumbers.get(uid) ?? this.#holders.push(OUTSIDE) - 1;
    this.#uidNumbers.set(uid, number);
    return number;
  }

  #countDependent(place: ObjectPlace | undefined): void {
    if (place) this.dependents.set(place.root, (this.dependents.get(place.root) ?? 0) + 1);
  }

  /** An opaque object shows no UID, so its dependents find it by its key. */
  async #findOpaqueOwners(): Promise<void> {
    const positions = new Map(this.opaque.keys().map((position) => [this.keys[position], position]));
    for (const [position, dependentKey] of this.keys.entries()) {
      if (!this.#holdersFor(position).includes(OUTSIDE)) continue;
      const [saved] = await this.read([position]);
      const object = readOutline(saved, this.keyring) as Outline;
      const place = placeOfObject(dependentKey, object);
      if (!place) continue;
      for (const owner of object.owners) {
        const key = ownerKeys(place, owner).find((key) => positions.has(key));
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
