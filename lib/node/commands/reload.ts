// `node reload`.
import { QuorateError } from "../../core/errors.ts";
import type { NodeStatus } from "../../discovery/presets/node.ts";
import { observeNode, refuseOlderNode, sendRequest } from "../control/client.ts";
import type { NodeStore } from "../state/store.ts";
import { awaitServing, type Watching, watchNode } from "./waiting.ts";

/** Returns once the installed quorate runs the node, and serves if the old one did. */
export async function reloadNode(store: NodeStore, options: Watching & { dryRun: boolean }): Promise<NodeStatus> {
  const seen = await observeNode(store);
  refuseOlderNode(seen);
  const { node, status: before } = seen;
  if (node !== "answers") {
    const why = node === "absent" ? "not running" : `${before!.state}: ${before!.why}`;
    throw new QuorateError("unavailable", `the node is ${why}`);
  }
  if (options.dryRun) return before!;
  await sendRequest(store, { verb: "reload" }, options.signal);
  const after = await watchNode(store, options, ({ node, status }) => {
    const isNew = status?.quorate?.runId !== before!.quorate?.runId;
    if (isNew && status?.state === "failed" && node === "absent") {
      throw new QuorateError("failed", `the installed quorate has failed, and etcd runs on: ${status.why}`);
    }
    return isNew && node === "answers" && status!.settings !== "" ? status : undefined;
  });
  if (before!.state !== "serving") return after;
  return await awaitServing(store, { sinceMs: before!.atMs }, options);
}
