import { QuorateError } from "../../../core/errors.ts";
import { quote } from "../../../core/text.ts";
import { NODE_DIR } from "../../../discovery/presets/node.ts";
import { findPresets } from "../../../discovery/presets/preset.ts";
import { NodeFolder } from "../../../node/state/folder.ts";
import type { Context } from "../../context.ts";
import { alsoFromEnv, text, toggle } from "../../flags.ts";

export const nodeDirFlag = alsoFromEnv({
  nodeDir: text("DIR", `everything that the node keeps (default: ${NODE_DIR})`),
});

export const allowOutageFlag = toggle(
  "restart even with only two voters, under NOSPACE (one node at a time), or while clients fail their handshakes",
);

export function folderOf({ globals }: Context, { nodeDir }: { nodeDir?: string }): NodeFolder {
  return new NodeFolder(nodeDir ?? globals.presetDir ?? NODE_DIR);
}

/** For a command that works on any machine: the managed node that it runs beside, unless another preset is named. */
export async function presetNodeFolder(
  context: Context,
  { nodeDir }: { nodeDir?: string } = {},
): Promise<NodeFolder | undefined> {
  // The variable alone does not outrank a preset, and is looked at below.
  if (nodeDir !== undefined && nodeDir !== context.host.env.QUORATE_NODE_DIR?.trim()) {
    const folder = await existingFolder(context, { nodeDir });
    context.useNodeFolder(folder.path);
    return folder;
  }
  const [preset] = await findPresets(context.globals, context.host.env);
  return preset?.name === "node" ? new NodeFolder(preset.dir) : undefined;
}

export async function existingFolder(context: Context, flags: { nodeDir?: string }): Promise<NodeFolder> {
  const folder = folderOf(context, flags);
  if (await folder.has("settings.json")) return folder;
  throw new QuorateError(
    "not-found",
    `there is no node in ${quote(folder.path)}; see "quorate node up", or check --node-dir`,
  );
}
