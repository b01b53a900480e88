// Holds back the objects that Kubernetes would delete again or that would harm another, and names what is missing.
import { Buffer } from "node:buffer";
import { textAt } from "../../core/json.ts";
import { printable, quote } from "../../core/text.ts";
import { wasCompacted } from "../../etcd/kv.ts";
import type { Logger } from "../../sys/log.ts";
import { quoteKey } from "../escape.ts";
import type { KeySource } from "../source.ts";
import { definitionKey, inKey, namespaceKey, type ObjectPlace, placeOfObject, placeUnder } from "./layout.ts";
import type { LiveObjects } from "./live.ts";
import { isCoreKind, type ObjectIdentity, type Outline, readOutline, serviceAddresses } from "./outline.ts";
import type { RestorePlan } from "./plan.ts";
import { isWrite, type Skip } from "./rule.ts";
import type { Verdict } from "./target.ts";

export interface ReferenceTerms {
  plan: RestorePlan;
  live: LiveObjects;
  source: KeySource;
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
    for (const candidate of this.#writes()) await this.#checkObject(candidate);
    for (const [candidate, gone] of await this.#skipOrphans()) {
      this.#warn(candidate, `has lost an owner, ${gone.map(describeOwner).join(" and ")}, but still has another`);
    }
  }

  /** For the last batch, of which somebody else has written a key meanwhile. That key may have been an owner. */
  async screenAgain(): Promise<void> {
    this.terms.live.forget();
    await this.#skipOrphans();
  }

  #writes(): Candidate[] {
    return this.#batch.filter(({ verdict }) => isWrite(verdict.fate));
  }

  async #checkDefinition(candidate: Candidate): Promise<void> {
    const { verdict, place, object } = candidate;
    const key = definitionKey(place);
    if (!key) return;
    const found = await this.terms.live.at(key);
    if (found === "unknown" || (found === "absent" ? this.terms.plan.hasKey(key) : !found.deleting)) return;
    // Without a definition in the source either, an aggregated API server keeps it here.
    if (object && await this.#sourceHas(key)) this.#unserved.add(object.uid);
    if (!isWrite(verdict.fate)) return;
    const definition = `its definition ${quoteLatin1(key)}`;
    if (found === "absent") this.#warn(candidate, `is not served, since ${definition} is gone; restore that too`);
    else this.#skip(candidate, "deleting", `${definition} is being deleted`);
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
    const { root, namespace } = candidate.place;
    if (namespace === undefined) return;
    const key = namespaceKey(root, namespace);
    const found = await this.terms.live.at(key);
    if (typeof found === "object" && found.deleting) {
      this.#skip(candidate, "deleting", "its namespace is being deleted");
    }
    if (found !== "absent" || this.terms.plan.hasKey(key) || this.#missingNamespaces.has(key)) return;
    this.#missingNamespaces.add(key);
    this.terms.log.warn(
      `the namespace ${quoteLatin1(namespace)} is gone; --namespace restores it with all that it had`,
    );
  }

  async #checkObject(candidate: Candidate): Promise<void> {
    const { object } = candidate;
    if (!object) return;
    if (object.deletionTimestamp) {
      const began = quote(object.deletionTimestamp);
      this.#skip(
        candidate,
        "deleting",
        `its deletion had begun at ${began}, and would go on; choose an earlier moment`,
      );
    } else if (isCoreKind(object, "Service")) await this.#checkAddresses(candidate, object);
    else if (isCoreKind(object, "PersistentVolumeClaim")) await this.#checkVolume(candidate, object);
  }

  async #checkAddresses(candidate: Candidate, service: Outline): Promise<void> {
    const holders = await this.terms.live.addressHolders(candidate.place.root);
    const taken = serviceAddresses(service).find((address) =>
      (holders.get(address) ?? candidate.key) !== candidate.key
    );
    if (taken === undefined) return;
    this.#skip(candidate, "addressTaken", `${quoteLatin1(holders.get(taken)!)} now has its ${printable(taken)}`);
  }

  async #checkVolume(candidate: Candidate, claim: Outline): Promise<void> {
    const name = textAt(claim.fields, "spec", "volumeName");
    if (!name) return;
    const key = `${candidate.place.root}persistentvolumes/${inKey(name)}`;
    const found = await this.terms.live.at(key);
    const claims = `claims the PersistentVolume ${quoteLatin1(key)}`;
    if (found === "absent" && this.terms.plan.hasKey(key)) return;
    if (found === "absent" || (found !== "unknown" && found.deleting)) {
      this.#warn(candidate, `${claims}, which is gone; if its storage still exists, restore that key too`);
    } else if (found !== "unknown" && (found.claimUid ?? claim.uid) !== claim.uid) {
      this.#warn(candidate, `${claims}, which another claim has now`);
    } else this.terms.log.info(`${quoteLatin1(candidate.key)} ${claims}, which is still there`);
  }

  /** A skipped object may own others of its batch. Gives those that have lost only some of their owners. */
  async #skipOrphans(): Promise<[Candidate, ObjectIdentity[]][]> {
    for (;;) {
      for (const { verdict: { fate }, object } of this.#batch) {
        if (object && !isWrite(fate) && fate !== "same") this.#skipped.add(object.uid);
      }
      const owned = this.#writes().filter(({ object }) => object?.owners.length);
      const losses = await Promise.all(
        owned.map(async (
          candidate,
        ): Promise<[Candidate, ObjectIdentity[]]> => [candidate, await this.#goneOwners(candidate)]),
      );
      const orphans = losses.filter(([{ object }, gone]) => gone.length === object!.owners.length);
      if (orphans.length === 0) return losses.filter(([, gone]) => gone.length > 0);
      for (const [candidate, gone] of orphans) {
        const owners = gone.map(describeOwner).join(" and ");
        this.#skip(candidate, "ownerGone", `the garbage collector would delete it without its owner, ${owners}`);
      }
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

  #skip(candidate: Candidate, fate: Skip, why: string): void {
    candidate.verdict.fate = fate;
    this.#warn(candidate, `is skipped: ${why}`);
  }

  #warn({ key }: Candidate, text: string): void {
    this.terms.log.warn(`${quoteLatin1(key)} ${text}`);
  }
}

function quoteLatin1(key: string): string {
  return quoteKey(Buffer.from(key, "latin1"));
}

function describeOwner({ kind, name, uid }: ObjectIdentity): string {
  return `${quote(`${kind}/${name}`)} with the UID ${quote(uid)}`;
}
