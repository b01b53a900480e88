// What a dry run of `node up` asks, in place of the node that the real run would start.
import { QuorateError } from "../../core/errors.ts";
import type { Reporting } from "../../sys/log.ts";
import { readKnownNode } from "../local/known-node.ts";
import { findRefusedFlag, type Runner } from "../process/program.ts";
import { askStartRule } from "../roles/etcd/start.ts";
import type { Transition } from "../rules/state.ts";
import { holdsData } from "../settings/folders.ts";
import type { WantedNode } from "../settings/wanted.ts";
import type { NodeStore } from "../state/store.ts";

export async function requireKnownEtcdArgs(runner: Runner, { settings }: WantedNode): Promise<void> {
  if (settings.role !== "etcd") return;
  const refused = await findRefusedFlag(settings.program, settings.etcdArgs, runner);
  if (refused) throw new QuorateError("failed", `etcd would not start on these settings: ${refused.why}`);
}

/** For a node whose etcd does not run. `permit` is what the real run would allow it. */
export async function foreseeStart(
  store: NodeStore,
  wanted: WantedNode,
  permit: Transition,
  { signal, log }: Reporting,
): Promise<void> {
  // The start rule sees only the data that the node's folder leads to already.
  const seen = await store.hasData() === await holdsData(store, wanted.flags);
  if (wanted.settings.role !== "etcd" || wanted.token === "switch" || !seen) return;
  const node = await readKnownNode(store, wanted.settings, wanted);
  const { decision: { step, why } } = await askStartRule({ ...node, state: permit(node.state) }, undefined, signal);
  if (step === "refuse" || step === "stay-out" || step === "stay-out-as-copy") throw new QuorateError("refused", why);
  log.info(step === "wait" ? `the node would wait: ${why}` : `the node's first step would be "${step}", since ${why}`);
}
