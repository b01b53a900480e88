// What a restore needs to know of a Kubernetes object.
import { listAt, textAt } from "../../core/json.ts";
import { decodeOutline, isCbor } from "../decode/object.ts";
import { isEncrypted } from "../encryption/envelope.ts";
import type { Keyring } from "../encryption/keyring.ts";
import type { SavedKey } from "./rule.ts";

/** As an entry of `ownerReferences` has it. */
export interface ObjectIdentity {
  apiVersion: string;
  kind: string;
  name: string;
  uid: string;
}

export interface Outline extends ObjectIdentity {
  namespace?: string;
  deletionTimestamp?: string;
  owners: ObjectIdentity[];
  /** The object as JSON, with at least the fields of `KIND_OUTLINES`. */
  fields: unknown;
}

/** Nothing for a value that is no Kubernetes object. One that is "opaque" is encrypted or in CBOR. */
export function readOutline({ key, value }: SavedKey, keyring: Keyring | undefined): Outline | "opaque" | undefined {
  const plain = isEncrypted(value) ? keyring?.open(key, value).plain : value;
  if (!plain || isCbor(plain)) return "opaque";
  const fields = decodeOutline(plain);
  const metadata = (name: string): string | undefined => textAt(fields, "metadata", name);
  const [apiVersion, kind, name] = [textAt(fields, "apiVersion"), textAt(fields, "kind"), metadata("name")];
  if (!apiVersion || !kind || !name) return undefined;
  const owners = listAt(fields, "metadata", "ownerReferences").map((owner): ObjectIdentity => ({
    apiVersion: textAt(owner, "apiVersion") ?? "",
    kind: textAt(owner, "kind") ?? "",
    name: textAt(owner, "name") ?? "",
    uid: textAt(owner, "uid") ?? "",
  }));
  const [uid = "", namespace, deletionTimestamp] = ["uid", "namespace", "deletionTimestamp"].map(metadata);
  return { apiVersion, kind, name, uid, namespace, deletionTimestamp, owners, fields };
}

export function isCoreKind(object: ObjectIdentity, ...kinds: string[]): boolean {
  return object.apiVersion === "v1" && kinds.includes(object.kind);
}

/** The cluster IPs and node ports that a Service holds, in words. */
export function serviceAddresses({ fields }: Outline): string[] {
  const ips = [textAt(fields, "spec", "clusterIP"), ...listAt(fields, "spec", "clusterIPs").map((ip) => textAt(ip))];
  const ports = listAt(fields, "spec", "ports").map((port) => textAt(port, "nodePort"));
  ports.push(textAt(fields, "spec", "healthCheckNodePort"));
  return [
    ...ips.filter((ip) => ip && ip !== "None").map((ip) => `cluster IP ${ip}`),
    ...ports.filter((port) => port && port !== "0").map((port) => `node port ${port}`),
  ];
}
