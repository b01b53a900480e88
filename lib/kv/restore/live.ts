// What the cluster has now of the objects that restored ones refer to.
import { Buffer } from "node:buffer";
import type { Cluster } from "../../cluster/cluster.ts";
import { scanPrefix } from "../../cluster/scan.ts";
import { textAt } from "../../core/json.ts";
import { etcdSaid } from "../../etcd/errors.ts";
import type { Keyring } from "../encryption/keyring.ts";
import { readKey } from "../key.ts";
import { DEFINITIONS_FOLDER, groupOf, inKey, isBuiltIn, type ObjectPlace, ownerKeys } from "./layout.ts";
import { type ObjectIdentity, type Outline, readOutline, serviceAddresses } from "./outline.ts";
import { isOwnerGone, type LiveObject } from "./references.ts";

const MAX_REMEMBERED = 10_000;

type Index = Map<string, string>;

export class LiveObjects {
  readonly #objects = new Map<string, Promise<LiveObject>>();
  readonly #indexes = new Map<string, Promise<Index>>();

  constructor(readonly cluster: Cluster, readonly keyring: Keyring | undefined) {}

  /** `key` is in latin1. */
  at(key: string): Promise<LiveObject> {
    if (this.#objects.size >= MAX_REMEMBERED) this.#objects.clear();
    const found = this.#objects.get(key) ?? this.#read(key);
    this.#objects.set(key, found);
    return found;
  }

  /** After somebody else's write, what was read before it may be wrong. */
  forget(): void {
    this.#objects.clear();
  }

  /** Finds the owner's key, and then answers as `isOwnerGone` does. */
  async lacksOwner(place: ObjectPlace, owner: ObjectIdentity): Promise<boolean> {
    const { root } = place;
    const group = groupOf(owner);
    const plural = isBuiltIn(owner) ? undefined : (await this.#plurals(root)).get(`${group}/${owner.kind}`);
    for (const key of ownerKeys(place, owner, plural)) {
      const found = await this.at(key);
      if (found !== "absent") return isOwnerGone(owner, found);
    }
    if (isBuiltIn(owner) || plural !== undefined) return true;
    // A kind that we cannot place may be kept elsewhere, as long as something serves its group.
    return !await this.servesGroupOf(root, owner);
  }

  async servesGroupOf(root: string, object: ObjectIdentity): Promise<boolean> {
    const name = `${object.apiVersion.split("/").at(-1)}.${groupOf(object)}`;
    return await this.at(`${root}apiregistration.k8s.io/apiservices/${inKey(name)}`) !== "absent";
  }

  /** The key of the Service that holds each cluster IP and node port. */
  addressHolders(root: string): Promise<Index> {
    return this.#index(
      `${root}services/specs/`,
      (service, key) => serviceAddresses(service).map((held) => [held, key]),
    );
  }

  #plurals(root: string): Promise<Index> {
    return this.#index(root + DEFINITIONS_FOLDER, ({ fields }) => {
      const plural = textAt(fields, "spec", "names", "plural");
      return plural ? [[`${textAt(fields, "spec", "group")}/${textAt(fields, "spec", "names", "kind")}`, plural]] : [];
    });
  }

  async #read(key: string): Promise<LiveObject> {
    const found = await readKey(this.cluster, Buffer.from(key, "latin1")).catch(ignoreDenial);
    if (!found) return "unknown";
    if (!found.kv) return "absent";
    const object = readOutline(found.kv, this.keyring);
    if (typeof object !== "object") return "unknown";
    const claimUid = textAt(object.fields, "spec", "claimRef", "uid");
    return { uid: object.uid, deleting: object.deletionTimestamp !== undefined, claimUid };
  }

  /** Reads a folder once. */
  #index(folder: string, entriesOf: (object: Outline, key: string) => [string, string][]): Promise<Index> {
    const read = async (): Promise<Index> => {
      const index: Index = new Map();
      for await (const { kvs } of scanPrefix(this.cluster, Buffer.from(folder, "latin1"))) {
        for (const kv of kvs) {
          const object = readOutline(kv, this.keyring);
          if (typeof object !== "object") continue;
          for (const [name, value] of entriesOf(object, kv.key.toString("latin1"))) index.set(name, value);
        }
      }
      return index;
    };
    const index = this.#indexes.get(folder) ?? read().catch((error) => ignoreDenial(error) ?? new Map());
    this.#indexes.set(folder, index);
    return index;
  }
}

/** A user may be allowed only the keys that are restored. */
export function ignoreDenial(error: unknown): undefined {
  if (!etcdSaid(error, "permission denied")) throw error;
}
