// What a restore makes of the things that an object refers to. Keys are in latin1.
import { Buffer } from "node:buffer";
import { printable, quote } from "../../core/text.ts";
import { quoteKey } from "../escape.ts";
import { type ObjectIdentity, type Outline, serviceAddresses } from "./outline.ts";
import type { Skip } from "./rule.ts";

/** It is "unknown" if it cannot be decoded, or if the user may not read it. That never holds an object back. */
export type LiveObject = { uid: string; deleting: boolean; claimUid?: string } | "absent" | "unknown";

/** An object that another names. */
export interface Referent {
  key: string;
  live: LiveObject;
  /** This restore brings it back. */
  planned: boolean;
}

/** Why an object is held back, or else what is said of it. `text` follows the object's key. */
export type Remark = { skip: Skip; text: string } | { level: "warn" | "info"; text: string };

export function quoteLatin1(key: string): string {
  return quoteKey(Buffer.from(key, "latin1"));
}

export function isMissing({ live, planned }: Referent): boolean {
  return live === "absent" && !planned;
}

function isDeleting({ live }: Referent): boolean {
  return typeof live === "object" && live.deleting;
}

/** Whether the garbage collector would take this owner for gone, now or once its deletion has ended. */
export function isOwnerGone(owner: ObjectIdentity, live: LiveObject): boolean {
  if (live === "unknown") return false;
  return live === "absent" || live.uid !== owner.uid || live.deleting;
}

/** Without a definition it is still written, since nothing deletes what the API server does not serve. */
export function remarkOnDefinition(definition: Referent): Remark | undefined {
  const name = `its definition ${quoteLatin1(definition.key)}`;
  if (isDeleting(definition)) return { skip: "deleting", text: `${name} is being deleted` };
  if (isMissing(definition)) return { level: "warn", text: `is not served, since ${name} is gone; restore that too` };
}

export function remarkOnNamespace(namespace: Referent): Remark | undefined {
  if (isDeleting(namespace)) return { skip: "deleting", text: "its namespace is being deleted" };
}

export function remarkOnDeletion({ deletionTimestamp }: Outline): Remark | undefined {
  if (!deletionTimestamp) return undefined;
  const text = `its deletion had begun at ${quote(deletionTimestamp)}, and would go on; choose an earlier moment`;
  return { skip: "deleting", text };
}

/** `holders` has the key of the Service that now holds each of `serviceAddresses`. */
export function remarkOnAddresses(
  key: string,
  service: Outline,
  holders: ReadonlyMap<string, string>,
): Remark | undefined {
  const taken = serviceAddresses(service).find((address) => (holders.get(address) ?? key) !== key);
  if (taken === undefined) return undefined;
  return { skip: "addressTaken", text: `${quoteLatin1(holders.get(taken)!)} now has its ${printable(taken)}` };
}

/** A volume is in no namespace, and its storage may be gone with it, so a claim never brings it back. */
export function remarkOnVolume(claim: Outline, volume: Referent): Remark | undefined {
  const { live } = volume;
  const claims = `claims the PersistentVolume ${quoteLatin1(volume.key)}`;
  if (isMissing(volume) || isDeleting(volume)) {
    return { level: "warn", text: `${claims}, which is gone; if its storage still exists, restore that key too` };
  }
  if (typeof live !== "object") return undefined;
  if ((live.claimUid ?? claim.uid) === claim.uid) return { level: "info", text: `${claims}, which is still there` };
  return { level: "warn", text: `${claims}, which another claim has now` };
}

/** The garbage collector keeps an object for as long as one of its owners is left. */
export function remarkOnOwners({ owners }: Outline, gone: ObjectIdentity[]): Remark | undefined {
  if (gone.length === 0) return undefined;
  const names = gone.map(({ kind, name, uid }) => `${quote(`${kind}/${name}`)} with the UID ${quote(uid)}`)
    .join(" and ");
  return gone.length < owners.length
    ? { level: "warn", text: `has lost an owner, ${names}, but still has another` }
    : { skip: "ownerGone", text: `the garbage collector would delete it without its owner, ${names}` };
}
