// Looks up what each object of a batch refers to, and carries out what references.ts makes of that.
import { Buffer } from "node:buffer";
import { textAt } from "../../core/json.ts";
import { wasCompacted } from "../../etcd/kv.ts";
import type { Logger } from "../../sys/log.ts";
import type { KeySource } from "../source.ts";
import { definitionKey, inKey, namespaceKey, type ObjectPlace, placeOfObject, placeUnder } from "./layout.ts";
import type { LiveObjects } from "./live.ts";
import { isCoreKind, type ObjectIdentity, type Outline, readOutline } from "./outline.ts";
import type { KeyRestorePlan } from "./plan.ts";
import {
  isMissing,
  quoteLatin1,
  type Referent,
  type Remark,
  remarkOnAddresses,
  remarkOnDefinition,
  remarkOnDeletion,
  remarkOnNamespace,
  remarkOnOwners,
  remarkOnVolume,
} from "./references.ts";
import { isWrite } from "./rule.ts";
import type { Verdict } from "./target.ts";

export interface ReferenceTerms {
  plan: KeyRestorePlan;
  live: LiveObjects;
  source: KeySource;
  /** What would be held back is only named. */
  force: boolean;
  log: Logger;
}

interface Candidate {
  verdict: Verdict;
  /** In latin1. */
  key: string;
  place: ObjectPlace;
  /** Absent for an opaque one. */
  object?: Outline;
}

export class ReferenceCheck {
  /** The UIDs of planned objects that were skipped, and so count only if the cluster has them. */
  readonly #skipped = new Set<string>();
  /** The UIDs of planned objects that the API server does not serve. */
  readonly #unserved = new Set<string>();
  readonly #wasDefined = new Map<string, Promise<boolean>>();
  readonly #missingNamespaces = new Set<string>();
  #batch: Candidate[] = [];

  constructor(readonly terms: ReferenceTerms) {}

  /** Corrects the verdicts. Batches must come in the plan's order. */
  async screen(verdicts: Verdict[]): Promise<void> {
    const { plan } = this.terms;
    this.#batch = verdicts.flatMap((verdict): Candidate[] => {
      const key = verdict.kv.key.toString("latin1");
      const outline = readOutline(verdict.kv, plan.keyring);
      const object = outline === "opaque" ? undefined : outline;
      const place = object ? placeOfObject(key, object) : outline && placeUnder(plan.root, key);
      return place ? [{ verdict, key, place, object }] : [];
    });
    await Promise.all(this.#batch.map((candidate) => this.#checkDefinition(candidate)));
    await Promise.all(this.#writes().map((candidate) => this.#checkNamespace(candidate)));
    for (const candidate of this.#writes()) this.#apply(candidate, await this.#remarkOnObject(candidate));
    for (const [candidate, remark] of await this.#skipOrphans()) this.#apply(candidate, remark);
  }

  /** For the last batch, of which somebody else has written a key meanwhile. That key may have been an owner. */
  async screenAgain(): Promise<void> {
    this.terms.live.forget();
    await this.#skipOrphans();
  }

  #writes(): Candidate[] {
    return this.#batch.filter(({ verdict }) => isWrite(verdict.fate));
  }

  async #lookUp(key: string): Promise<Referent> {
    return { key, live: await this.terms.live.at(key), planned: this.terms.plan.hasKey(key) };
  }

  async #checkDefinition(candidate: Candidate): Promise<void> {
    const { verdict, place, object } = candidate;
    const key = definitionKey(place);
    if (!key) return;
    const definition = await this.#lookUp(key);
    const remark = remarkOnDefinition(definition);
    if (!remark) return;
    if (object) {
      // An aggregated API server keeps its objects in the same layout, and never had a definition.
      const neverDefined = isMissing(definition) && !await this.#sourceHas(key);
      if (neverDefined && await this.terms.live.servesGroupOf(place.root, object)) return;
      this.#unserved.add(object.uid);
    }
    if (isWrite(verdict.fate)) this.#apply(candidate, remark);
  }

  #sourceHas(key: string): Promise<boolean> {
    const has = this.#wasDefined.get(key) ?? this.terms.source.get(Buffer.from(key, "latin1")).then(
      ({ kv }) => kv !== undefined,
      (error) => wasCompacted(error) || Promise.reject(error),
    );
    this.#wasDefined.set(key, has);
    return has;
  }

  async #checkNamespace(candidate: Candidate): Promise<void> {
    const { root, namespace: name } = candidate.place;
    if (name === undefined) return;
    const namespace = await this.#lookUp(namespaceKey(root, name));
    this.#apply(candidate, remarkOnNamespace(namespace));
    if (!isMissing(namespace) || this.#missingNamespaces.has(namespace.key)) return;
    this.#missingNamespaces.add(namespace.key);
    this.terms.log.warn(`the namespace ${quoteLatin1(name)} is gone; --namespace restores it with all that it had`);
  }

  async #remarkOnObject({ key, place: { root }, object }: Candidate): Promise<Remark | undefined> {
    if (!object) return undefined;
    if (object.deletionTimestamp) return remarkOnDeletion(object);
    if (isCoreKind(object, "Service")) {
      return remarkOnAddresses(key, object, await this.terms.live.addressHolders(root));
    }
    const volume = isCoreKind(object, "PersistentVolumeClaim") && textAt(object.fields, "spec", "volumeName");
    if (volume) return remarkOnVolume(object, await this.#lookUp(`${root}persistentvolumes/${inKey(volume)}`));
  }

  /** Goes round until none is skipped, since a skipped object may own others of its batch. Gives the other remarks. */
  async #skipOrphans(): Promise<[Candidate, Remark | undefined][]> {
    for (;;) {
      for (const { verdict: { fate }, object } of this.#batch) {
        if (object && !isWrite(fate) && fate !== "same") this.#skipped.add(object.uid);
      }
      const owned = this.#writes().filter(({ object }) => object?.owners.length);
      const remarks = await Promise.all(owned.map(async (candidate): Promise<[Candidate, Remark | undefined]> => [
        candidate,
        remarkOnOwners(candidate.object!, await this.#goneOwners(candidate)),
      ]));
      const orphans = remarks.filter(([, remark]) => remark && "skip" in remark);
      if (orphans.length === 0 || this.terms.force) return remarks;
      for (const [candidate, remark] of orphans) this.#apply(candidate, remark);
    }
  }

  async #goneOwners({ object, place }: Candidate): Promise<ObjectIdentity[]> {
    const gone: ObjectIdentity[] = [];
    for (const owner of object!.owners) {
      const isPlanned = this.terms.plan.hasUid(owner.uid) && !this.#skipped.has(owner.uid);
      if (this.#unserved.has(owner.uid)) gone.push(owner);
      else if (!isPlanned && await this.terms.live.lacksOwner(place, owner)) gone.push(owner);
    }
    return gone;
  }

  #apply({ key, verdict }: Candidate, remark: Remark | undefined): void {
    if (!remark) return;
    const { log, force } = this.terms;
    if ("level" in remark) log[remark.level](`${quoteLatin1(key)} ${remark.text}`);
    else if (force) log.warn(`${quoteLatin1(key)} is taken only because of --force: ${remark.text}`);
    else {
      verdict.fate = remark.skip;
      log.warn(`${quoteLatin1(key)} is skipped: ${remark.text}`);
    }
  }
}
