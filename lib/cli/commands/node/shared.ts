import { QuorateError } from "../../../core/errors.ts";
import { quote } from "../../../core/text.ts";
import { NODE_DIR } from "../../../discovery/presets/node.ts";
import { findPresets } from "../../../discovery/presets/preset.ts";
import { NodeStore } from "../../../node/state/store.ts";
import type { Context } from "../../context.ts";
import { alsoFromEnv, text, toggle } from "../../flags.ts";

export const nodeDirFlag = alsoFromEnv({
  nodeDir: text("DIR", `everything that the node keeps (default: ${NODE_DIR})`),
});

export const allowOutageFlag = toggle(
  "restart even with only two voters, under NOSPACE (one node at a time), or while clients fail their handshakes",
);

export function storeOf({ globals }: Context, { nodeDir }: { nodeDir?: string }): NodeStore {
  return new NodeStore(nodeDir ?? globals.presetDir ?? NODE_DIR);
}

/** For a command that works on any machine: the managed node that it runs beside, unless another preset is named. */
export async function presetNodeStore(
  context: Context,
  { nodeDir }: { nodeDir?: string } = {},
): Promise<NodeStore | undefined> {
  // The variable alone does not outrank a preset, and is looked at below.
  if (nodeDir !== undefined && nodeDir !== context.host.env.QUORATE_NODE_DIR?.trim()) {
    const store = await existingStore(context, { nodeDir });
    context.useNodeFolder(store.path);
    return store;
  }
  const [preset] = await findPresets(context.globals, context.host.env);
  return preset?.name === "node" ? new NodeStore(preset.dir) : undefined;
}

export async function existingStore(context: Context, flags: { nodeDir?: string }): Promise<NodeStore> {
  const store = storeOf(context, flags);
  if (await store.exists()) return store;
  throw new QuorateError(
    "not-found",
    `there is no node in ${quote(store.path)}; see "quorate node up", or check --node-dir`,
  );
}
