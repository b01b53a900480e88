// Where the API server keeps an object. A path is a key without the root, which is --etcd-prefix and a slash.
// Keys and paths have a character for each byte here, as in latin1.
import { Buffer } from "node:buffer";
import { builtInFolder, resourceAt, USUAL_ROOT } from "../encryption/resource.ts";
import type { ObjectIdentity, Outline } from "./outline.ts";

export const DEFINITIONS_FOLDER = "apiextensions.k8s.io/customresourcedefinitions/";
/** These groups are part of the API server, although their keys look like those of custom resources. */
const EXTENSION_GROUPS = ["apiextensions.k8s.io", "apiregistration.k8s.io"];

export interface ObjectPlace {
  root: string;
  /** Such as `secrets`, `services/specs` or `example.com/widgets`. */
  folder: string;
  namespace?: string;
}

/** A name as it stands in a key. */
export function inKey(name: string): string {
  return Buffer.from(name).toString("latin1");
}

export function groupOf({ apiVersion }: ObjectIdentity): string {
  return apiVersion.slice(0, Math.max(0, apiVersion.indexOf("/")));
}

/** The root of the keys under `prefix`. `given` is --key-prefix with its slash, which may be a mere short cut. */
export function serverRoot(given: string, prefix: string): string {
  if (given === "") return USUAL_ROOT;
  if (!prefix.startsWith(USUAL_ROOT)) return given;
  const namesResource = resourceAt(given.slice(USUAL_ROOT.length))?.group !== undefined;
  return given.length <= USUAL_ROOT.length || namesResource ? USUAL_ROOT : given;
}

/** From the key alone. No name has a slash, and only a group has a dot, so the parts can be counted. */
export function placeUnder(root: string, key: string): ObjectPlace | undefined {
  if (!key.startsWith(root)) return undefined;
  const parts = key.slice(root.length).split("/");
  const folder = parts.splice(0, parts[0] === "services" || parts[0].includes(".") ? 2 : 1).join("/");
  if (parts.length === 1) return { root, folder };
  return parts.length === 2 ? { root, folder, namespace: parts[0] } : undefined;
}

/** Under any root. Nothing if the key is not one that an API server would give this object. */
export function placeOfObject(key: string, object: Outline): ObjectPlace | undefined {
  const parts = key.split("/");
  if (parts.pop() !== inKey(object.name)) return undefined;
  if (object.namespace !== undefined && parts.pop() !== object.namespace) return undefined;
  const usual = builtInFolder({ name: usualPlural(object.kind), group: groupOf(object) });
  const hasParent = usual === undefined ? parts.at(-2) === groupOf(object) : usual.includes("/");
  const folder = parts.splice(hasParent && parts.at(-2) !== "" ? -2 : -1).join("/");
  return parts.length > 0 ? { root: `${parts.join("/")}/`, folder, namespace: object.namespace } : undefined;
}

/** Whether the key is that of the namespace, or of an object in it. */
export function isOfNamespace(root: string, key: string, namespace: string): boolean {
  return key === namespaceKey(root, namespace) || placeUnder(root, key)?.namespace === namespace;
}

export function namespaceKey(root: string, namespace: string): string {
  return `${root}namespaces/${namespace}`;
}

/** Nothing unless the object is a custom resource. */
export function definitionKey({ root, folder }: ObjectPlace): string | undefined {
  const [group, plural] = folder.split("/");
  if (plural === undefined || !group.includes(".") || EXTENSION_GROUPS.includes(group)) return undefined;
  return `${root}${DEFINITIONS_FOLDER}${plural}.${group}`;
}

/** Right for every built-in kind. A custom resource's definition may choose another. */
function usualPlural(kind: string): string {
  const word = kind.toLowerCase();
  if (word === "endpoints") return word;
  return /(s|x|ch|sh)$/.test(word) ? `${word}es` : `${word.replace(/(?<![aeiou])y$/, "ie")}s`;
}

export function isBuiltIn(object: ObjectIdentity): boolean {
  const group = groupOf(object);
  return EXTENSION_GROUPS.includes(group) || builtInFolder({ name: usualPlural(object.kind), group }) !== undefined;
}

/** An owner is in its dependent's namespace or in none, and the reference does not say which. */
export function ownerKeys(
  { root, namespace }: ObjectPlace,
  owner: ObjectIdentity,
  plural: string = usualPlural(owner.kind),
): string[] {
  const group = groupOf(owner);
  const folder = builtInFolder({ name: plural, group }) ?? `${group}/${plural}`;
  const names = namespace === undefined ? [owner.name] : [`${namespace}/${owner.name}`, owner.name];
  return names.map((name) => root + inKey(`${folder}/${name}`));
}
