// Which keys a restore takes: those under some prefixes, or those of one Kubernetes namespace.
import { Buffer } from "node:buffer";
import { QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import type { Reporting } from "../../sys/log.ts";
import { quoteKey } from "../escape.ts";
import type { KeySource } from "../source.ts";
import { isOfNamespace, namespaceKey } from "./layout.ts";
import type { LiveObjects } from "./live.ts";
import { readOutline } from "./outline.ts";
import type { KeyRestorePlan } from "./plan.ts";
import { distinctPrefixes } from "./rule.ts";

export interface SelectionTerms extends Pick<Reporting, "log" | "progress"> {
  source: KeySource;
  plan: KeyRestorePlan;
}

/** Adds the keys to the plan, and gives the source's revision. */
export async function selectPrefixes(all: Buffer[], { source, plan, log, progress }: SelectionTerms): Promise<number> {
  const prefixes = distinctPrefixes(all);
  const empty = new Set(prefixes);
  let [revision, count] = [0, 0];
  for (const prefix of prefixes) {
    for await (const page of source.scan(prefix, { anyOrder: true })) {
      revision = page.revision;
      if (page.kvs.length > 0) empty.delete(prefix);
      for (const kv of page.kvs) await plan.add(kv, readOutline(kv, plan.keyring));
      progress.show(`read ${count += page.kvs.length}`);
    }
  }
  const nothing = `at revision ${revision}, no key started with ${[...empty].map(quoteKey).join(" or ")}`;
  if (empty.size === prefixes.length) throw new QuorateError("not-found", `${nothing}; see "quorate kv history"`);
  if (empty.size > 0) log.warn(nothing);
  return revision;
}

/** Like `selectPrefixes`. */
export async function selectNamespace(
  namespace: string,
  { source, plan, progress }: SelectionTerms,
): Promise<number> {
  const { root } = plan;
  const ownKey = namespaceKey(root, namespace);
  const quotedKey = quoteKey(Buffer.from(ownKey, "latin1"));
  const advice = `"quorate kv history" of ${quotedKey} shows when it last changed`;
  let [revision, count] = [0, 0];
  for await (const page of source.scan(Buffer.from(root, "latin1"), { anyOrder: true })) {
    revision = page.revision;
    for (const kv of page.kvs) {
      const key = kv.key.toString("latin1");
      if (!isOfNamespace(root, key, namespace)) continue;
      const object = readOutline(kv, plan.keyring);
      if (typeof object === "object" && key === ownKey && object.deletionTimestamp) {
        const began = `its deletion had begun at ${quote(object.deletionTimestamp)}`;
        const message = `at revision ${revision}, the namespace ${quote(namespace)} was incomplete, since ${began}`;
        throw new QuorateError("refused", `${message}; choose an earlier moment: ${advice}`);
      }
      // Another API server's prefix may lie under this one, and make its keys look like ours.
      if (typeof object === "object" && key !== ownKey && object.namespace !== namespace) continue;
      await plan.add(kv, object);
      progress.show(`read ${++count}`);
    }
  }
  if (count > 0) return revision;
  const message = `at revision ${revision}, there was no namespace ${quote(namespace)}`;
  throw new QuorateError("not-found", `${message}; check --key-prefix, or choose another moment: ${advice}`);
}

/** The namespace controller would delete whatever came back. Ask before `startingRevision`. */
export async function refuseTerminating(live: LiveObjects, root: string, namespace: string): Promise<void> {
  const found = await live.at(namespaceKey(root, namespace));
  if (typeof found !== "object" || !found.deleting) return;
  const message = `the namespace ${quote(namespace)} is still Terminating, so what comes back would be deleted again`;
  throw new QuorateError("refused", `${message}; run this once it is gone`);
}
