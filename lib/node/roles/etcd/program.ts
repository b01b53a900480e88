// Gathers the facts for rules/program.ts, and keeps the node's own copy of etcd.
import { requireRoom } from "../../../backup/store/writable.ts";
import { messageOf, QuorateError } from "../../../core/errors.ts";
import { quote } from "../../../core/text.ts";
import type { KnownNode } from "../../local/known-node.ts";
import type { LocalNode } from "../../local/local-node.ts";
import { etcdVersionOf } from "../../process/program.ts";
import { chooseProgram, type ProgramFacts } from "../../rules/program.ts";

/** The program is missing, or of a version that must not touch the data. */
export class UnfitProgram extends QuorateError {}

function keptVersion({ store }: KnownNode): Promise<string | undefined> {
  return etcdVersionOf(store.pathOf("program"), store).catch(() => undefined);
}

export async function findEtcdToRun(
  node: KnownNode,
  facts: Pick<ProgramFacts, "installedFails" | "members">,
): Promise<{ path: string; version: string; heldBack?: string }> {
  const { store, state, settings: { program } } = node;
  const installed = await etcdVersionOf(program, store)
    .then((version) => ({ version }), (error) => ({ problem: messageOf(error) }));
  const version = "version" in installed ? installed.version : undefined;
  const kept = version !== undefined && version === state.etcdVersion ? undefined : await keptVersion(node);
  const choice = chooseProgram({ ...facts, state, installed, keptVersion: kept });
  if (choice.run === "none") throw new UnfitProgram("failed", choice.why);
  if (choice.run === "installed") return { path: program, version: version! };
  const heldBack = `the node runs its own copy of etcd ${kept}, since ${choice.why}`;
  return { path: store.pathOf("program"), version: kept!, heldBack };
}

/** For the version that serves. A package manager may replace the installed file at any time. It never fails. */
export async function keepOwnCopy(node: LocalNode, version: string): Promise<void> {
  const { store, writer, settings: { program } } = node;
  try {
    if (await keptVersion(node) === version) return;
    await requireRoom(store.path, (await Deno.stat(program)).size);
    await writer.keepProgram(program, async (copy) => {
      if (await etcdVersionOf(copy, store) !== version) throw new Error("it has been replaced already");
    });
  } catch (error) {
    node.log.warn(`cannot keep a copy of ${quote(program)}, for when it is replaced: ${messageOf(error)}`);
  }
}
